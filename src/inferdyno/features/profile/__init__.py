"""Time by layer, measured here or read from another tool's file."""
