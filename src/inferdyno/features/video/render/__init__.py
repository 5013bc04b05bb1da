"""Video pipelines in words, in the terminal and on the page."""
