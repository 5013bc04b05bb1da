"""Profiles as the terminal, the page and exported files show them."""
