"""Phrases that messages in every layer share."""


def count(number: int, noun: str) -> str:
    """`1 thread`, `2,000 images`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def rough_time(seconds: float) -> str:
    """An estimate, no more exactly than it deserves."""
    if seconds < 90:
        return f"{max(5, 5 * round(seconds / 5))} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"
