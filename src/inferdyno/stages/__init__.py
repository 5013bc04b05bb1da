"""Image stages. They also run in an engine's environment, on Python 3.8."""
