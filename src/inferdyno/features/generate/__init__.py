"""`inferdyno generate`."""
