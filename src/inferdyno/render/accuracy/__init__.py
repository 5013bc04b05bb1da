"""Accuracy on labelled images, as tables, charts and workbooks."""
