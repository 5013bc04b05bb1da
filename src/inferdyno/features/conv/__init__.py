"""Convolution libraries, and the selector that picks among them."""
