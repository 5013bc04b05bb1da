"""From raw samples to figures, intervals and verdicts."""
