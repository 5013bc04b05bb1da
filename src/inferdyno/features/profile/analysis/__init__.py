"""From kernels' times to layers of the source model, and to differences between profiles."""
