"""Energy for each call, which `--energy` adds to any measuring command."""
