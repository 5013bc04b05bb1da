"""Comparisons in a terminal, on the page and in files for CI."""
