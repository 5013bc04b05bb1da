"""Recipes for int8 from ONNX, and the search for the layers that they harm."""
