"""Readers of energy and of device memory. Each takes its files and libraries from a `System`."""
