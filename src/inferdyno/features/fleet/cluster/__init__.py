"""The scheduler, the machines that join it, and what passes between them."""
