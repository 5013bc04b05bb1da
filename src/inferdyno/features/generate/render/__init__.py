"""Token generation in the terminal and on the page."""
