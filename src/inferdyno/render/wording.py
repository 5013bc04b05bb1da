"""Figures and labels as every report spells them, and text made safe for XML and Markdown."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence

from inferdyno.render.cases import precision_text
from inferdyno.spec.results import Relative, Result, Run
from inferdyno.spec.words import count, rough_time

AS_GOOD = 1.05
"""A tie counts as one only if its whole interval is within this ratio."""


def figure(value: float | None) -> str:
    """Three significant digits, never in exponent form; a dash for what was not measured."""
    if value is None:
        return "-"
    decimals = 2 - math.floor(math.log10(abs(value))) if value else 0
    return f"{value:.{max(0, decimals)}f}"


def unit_for(ms: float) -> tuple[str, float]:
    """The unit that suits a duration, and how many of it make a millisecond."""
    return ("µs", 1000) if ms < 0.1 else ("ms", 1) if ms < 1000 else ("s", 0.001)


def duration(ms: float) -> str:
    """In the unit that suits it."""
    unit, scale = unit_for(ms)
    return f"{figure(ms * scale)} {unit}"


def change(ratio: float) -> str:
    """A ratio as a signed percentage."""
    return f"{(ratio - 1) * 100:+.1f}%"


def _parts(result: Result) -> dict[str, str]:
    threads = result.actual.threads or result.requested.threads
    return {
        "model": result.model,
        "engine": result.engine,
        "env": "" if result.env in (None, "default") else f"in {result.env}",
        "device": result.actual.device or result.requested.device,
        "precision": precision_text(result),
        "threads": count(threads, "thread") if threads else "",
        "load": f"{result.concurrency} in flight" if result.concurrency > 1 else "",
    }


def target_label(result: Result) -> str:
    """Such as `openvino (cpu, fp32, 2 threads)`, by what really ran."""
    parts = _parts(result)
    where = f" {parts['env']}" if parts["env"] and result.env != result.engine else ""
    details = ", ".join(filter(None, map(parts.get, ("device", "precision", "threads", "load"))))
    return f"{result.engine}{where} ({details})"


def distinct_label(result: Result, among: Sequence[Result]) -> str:
    """Only what tells a result from the others; empty if nothing does."""
    others = [_parts(other) for other in among]
    parts = _parts(result)
    keys = {key for key in parts if len({other[key] for other in others}) > 1}
    keys |= {"engine"} if "env" in keys else set()
    return " ".join(text for key, text in parts.items() if key in keys and text)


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
    """To two decimals, with a multiplication sign. It never rounds up to the limit of a tie."""
    if ratio < AS_GOOD <= round(ratio, 2):
        return f"{min(ratio, AS_GOOD - 0.001):.3f}×"
    return f"{ratio:,.2f}×"


def ratio_range(ends: tuple[float, float]) -> str:
    """Empty for the fastest, whose ratio is 1 by definition."""
    return "" if ends == (1, 1) else f"{times(ends[0]).removesuffix('×')}–{times(ends[1])}"


def share(fraction: float) -> str:
    """Such as `42%`. A small share keeps a decimal."""
    return f"{fraction:.0%}" if fraction >= 0.1 else f"{fraction:.1%}"


def listed(words: Sequence[str]) -> str:
    """Such as `a, b and c`."""
    return f"{', '.join(words[:-1])} and {words[-1]}" if len(words) > 1 else "".join(words)


def clipped(text: str, most: int) -> str:
    """Loses its middle, since names that are alike tend to differ at the end."""
    return text if len(text) <= most else f"{text[: most // 2]}…{text[-((most - 1) // 2) :]}"


def printable_in_xml(text: str) -> str:
    """With the characters that XML cannot hold replaced."""
    return re.sub("[\x00-\x08\x0b-\x1f\ud800-\udfff\ufffe\uffff]", "\ufffd", text)


def markdown_text(words: str) -> str:
    """Character references keep a name from becoming markup, a link, a mention or a new cell."""
    line = " ".join(words.split())
    return re.sub(
        r"[\\`*\[\]<>|&#@~$]|(?<![^\W_])_|_(?![^\W_])|:(?=//)", lambda m: f"&#{ord(m[0])};", line
    )


def more_time(run: Run) -> str:
    """What to do about a run that was too short, as a sentence with no full stop."""
    return (
        f"Allow about {rough_time(run.more_time_s)} more --time"
        if run.more_time_s
        else "Allow more --time"
    )


def rank_text(relative: Relative) -> str:
    """The JSON's `tied` covers both what is as good as the fastest and what could not be told."""
    low, high = relative.low or 0, relative.high or math.inf
    is_close = low >= 1 / AS_GOOD and high <= AS_GOOD
    return "unsure" if relative.verdict == "tied" and not is_close else relative.verdict or "unsure"
