"""Runs that other tools wrote, read in place."""
