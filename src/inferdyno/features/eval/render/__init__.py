"""Accuracy in the terminal, on the page, in workbooks and in tables for a paper."""
