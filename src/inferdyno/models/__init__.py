"""Models as files: where they come from, what their graphs say, and inputs for them."""
