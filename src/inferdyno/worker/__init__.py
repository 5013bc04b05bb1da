"""The process that runs inside an engine's environment and holds the stopwatch."""
