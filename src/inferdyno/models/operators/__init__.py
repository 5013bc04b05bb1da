"""Single operators as models: which shapes to sweep, what each costs, and their ONNX files."""
