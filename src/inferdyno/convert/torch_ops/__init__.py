"""ONNX operators as PyTorch calls, by subject. Importing these modules imports PyTorch."""
