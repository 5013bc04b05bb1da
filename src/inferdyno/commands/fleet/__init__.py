"""One command across a lab of machines."""
