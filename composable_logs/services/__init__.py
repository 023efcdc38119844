"""Delivery of stored records to tracking services."""
