"""Running one command on many machines, over Dask distributed."""
