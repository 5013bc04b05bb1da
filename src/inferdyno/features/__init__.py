"""A folder for each feature: its command line, its functions, and all that only it needs."""
