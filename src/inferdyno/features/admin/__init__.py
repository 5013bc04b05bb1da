"""Looking after this machine: doctor, environments, the cache and its settings."""
