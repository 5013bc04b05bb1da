"""A benchmark and profiler for ML inference whose numbers can be trusted."""

__version__ = "0.1.0"
