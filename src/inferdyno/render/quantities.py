"""Ranges, ratios, shares and lists, spelled with the figures of `wording`."""

from collections.abc import Sequence

from inferdyno.render.wording import duration, figure, unit_for


def duration_range(bounds_ms: tuple[float, float]) -> str:
    """Both ends, in the unit that suits the upper one."""
    low, high = bounds_ms
    return f"{figure(low * unit_for(high)[1])}–{duration(high)}"


def timing(time_ms: float, bounds_ms: tuple[float, float] | None) -> str:
    """A time with its interval, or with the fact that it has none."""
    interval = f"95%: {duration_range(bounds_ms)}" if bounds_ms else "no interval"
    return f"{duration(time_ms)} ({interval})"


def flop_count(flops: float) -> str:
    """Such as `3.60 G`."""
    for prefix, size in (("T", 1e12), ("G", 1e9), ("M", 1e6), ("k", 1e3)):
        if flops >= size:
            return f"{figure(flops / size)} {prefix}"
    return f"{flops:.0f}"


def times(ratio: float) -> str:
    """To two decimals, with a multiplication sign."""
    return f"{ratio:,.2f}×"


def share(fraction: float) -> str:
    """Such as `42%`. A small share keeps a decimal."""
    return f"{fraction:.0%}" if fraction >= 0.1 else f"{fraction:.1%}"


def listed(words: Sequence[str]) -> str:
    """Such as `a, b and c`."""
    return f"{', '.join(words[:-1])} and {words[-1]}" if len(words) > 1 else "".join(words)
