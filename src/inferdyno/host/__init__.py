"""This machine: processes, environments, and what goes into a run's provenance."""
