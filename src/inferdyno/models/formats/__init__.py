"""One reader per model format. Each has `read(path) -> Graph`, and imports no engine."""
