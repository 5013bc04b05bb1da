"""Operator sweeps, and the roofline."""
