"""Getting a model into a format and a precision that an engine can use."""
