"""Phrases that messages in every layer share."""


def count(number: int, noun: str) -> str:
    """`1 thread`, `2,000 images`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
