"""Convolution libraries and selectors, as tables, charts and exported files."""
