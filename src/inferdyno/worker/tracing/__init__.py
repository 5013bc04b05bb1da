"""Finds the layers that add an error, by running the source on a target's own tensors."""
