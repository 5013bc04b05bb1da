"""Concurrent and paced load, as tables and charts."""
