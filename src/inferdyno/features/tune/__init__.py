"""The search for the best way to run a model."""
