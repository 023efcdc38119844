"""The record model, and the base classes of loggers."""
