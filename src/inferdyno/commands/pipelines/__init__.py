"""Image pipelines: their scenarios, and how each is planned and overseen."""
