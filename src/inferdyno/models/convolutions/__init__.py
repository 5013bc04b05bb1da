"""Single convolutions: the shapes of known networks, and a file of one for each library."""
