"""Throughput and paced load, for the commands that take --concurrency or --rate."""
