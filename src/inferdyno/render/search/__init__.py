"""A search, as tables, a chart and a script."""
