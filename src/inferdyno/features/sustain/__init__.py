"""What long use brings, which `--sustain` adds to `run`, `compare` and `tune`."""
