"""Logs, tables and selectors that users bring."""
