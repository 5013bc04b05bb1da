"""The regression gate, and the test of what it can resolve."""
