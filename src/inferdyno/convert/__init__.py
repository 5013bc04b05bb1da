"""Conversion and quantization routes, each launched as a process of its own."""
