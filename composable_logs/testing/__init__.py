"""Help for testing code that logs, and backends."""
