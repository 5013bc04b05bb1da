"""Results as people read them: terminal, charts, HTML and exported layouts."""
