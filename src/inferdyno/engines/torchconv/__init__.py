"""PyTorch's convolution routines, each called by name."""
