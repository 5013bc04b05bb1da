"""Image pipelines, as tables, charts and result files."""
