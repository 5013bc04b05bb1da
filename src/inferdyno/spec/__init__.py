"""Frozen data that every other part shares. Runs on Python 3.8, with the standard library alone."""
