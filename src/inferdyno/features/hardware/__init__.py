"""`selftest --hardware`: whether every device here can be measured truthfully."""
