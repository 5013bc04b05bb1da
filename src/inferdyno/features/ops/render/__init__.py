"""A sweep's tables, charts and files."""
