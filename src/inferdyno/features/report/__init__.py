"""Charts, statistics and one page from stored runs."""
