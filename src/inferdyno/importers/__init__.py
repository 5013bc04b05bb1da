"""Other tools' files, read as results."""
