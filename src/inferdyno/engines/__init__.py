"""The engine interface, and one adapter for each engine. Runs on Python 3.8."""
