"""Carries out a plan and writes what happens to the run folder."""
