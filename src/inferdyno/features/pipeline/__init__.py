"""Image pipelines, from encoded images to detections."""
