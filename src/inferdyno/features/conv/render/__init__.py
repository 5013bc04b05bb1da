"""Libraries and selectors in the terminal, on the page and in exported files."""
