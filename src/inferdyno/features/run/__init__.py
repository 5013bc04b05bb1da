"""Ranking engines on a model."""
