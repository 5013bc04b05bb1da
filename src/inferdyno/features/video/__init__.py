"""Pipelines on real video: overlapping stages, and how many cameras they keep up with."""
