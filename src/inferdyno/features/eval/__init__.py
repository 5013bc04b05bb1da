"""Accuracy on labelled samples."""
