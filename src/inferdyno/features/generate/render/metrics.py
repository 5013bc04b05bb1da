"""The columns of a table of generation, for the terminal and the page."""

from collections.abc import Callable
from typing import Any

from inferdyno.render.metrics import COUNT, MS, NUMBER, PEAK, Metric, Unit
from inferdyno.render.wording import duration_range, figure
from inferdyno.spec.generation import OUTCOMES
from inferdyno.spec.results import Result


def _own(name: str) -> Callable[[Result], Any]:
    return lambda row: getattr(row.generation, name, None)


def _bounds(name: str) -> Callable[[Result], tuple[float, float] | None]:
    def bounds(row: Result) -> tuple[float, float] | None:
        low, high = _own(f"{name}_low")(row), _own(f"{name}_high")(row)
        return (low, high) if low and high else None

    return bounds


def _replies(outcome: str) -> Metric:
    unit = COUNT._replace(in_terminal=lambda count, _: f"{count:,}")
    return Metric(outcome.title(), lambda row: _own("replies")(row).get(outcome), unit, outcome)


def _spelled(show: Callable[[Any], str]) -> Unit:
    return Unit(show, lambda value, _: show(value))


def kl_text(kl: float) -> str:
    """Two digits."""
    return f"{kl:.0e}" if 0 < kl < 0.001 else f"{kl:.2g}"


_RANGE = Unit(lambda ends: "–".join(map(figure, ends)), lambda ends, _: "-".join(map(figure, ends)))
_SHARE, _BITS = _spelled("{:.0%}".format), _spelled("{:.1f}".format)

DECODE = Metric("Decode tokens/s", _own("decode_tokens_per_s"), NUMBER, "decode\ntok/s", True)
DECODE_BOUNDS = Metric(
    "95% interval", _bounds("decode_tokens_per_s"), _RANGE, "95%\ninterval", True
)
FIRST = Metric("First token", _own("ttft_ms"), MS, "first\ntoken ms", True)
FIRST_BOUNDS = Metric("Its interval", _bounds("ttft_ms"), Unit(duration_range), timing=True)
PREFILL = Metric("Prefill tokens/s", _own("prefill_tokens_per_s"), NUMBER, "prefill\ntok/s", True)
GAP = Metric("p99 gap", _own("gap_p99_ms"), MS, "p99\ngap ms", True)
KL = Metric("KL", _own("kl"), _spelled(kl_text), "KL")
SAME_TOP = Metric("Same top token", _own("same_top_token"), _SHARE, "same\ntop")
BITS = Metric("Bits a weight", _own("bits_per_weight"), _BITS, "bits a\nweight")
BANDWIDTH = Metric("Of bandwidth", _own("bandwidth_share"), _SHARE, "of band-\nwidth", True)
LOAD = Metric("Load", lambda row: row.load_ms, MS, "load\nms")
JOULES = Metric("Joules a token", _own("joules_per_token"), NUMBER, "J a\ntoken", True, True)
COSTS = (
    BITS,
    PEAK,
    Metric("Device MiB", lambda r: r.memory_mib.device_peak, NUMBER, "device\nMiB", optional=True),
    LOAD,
    JOULES,
)

TOTAL = Metric("Tokens/s in all", _own("total_tokens_per_s"), NUMBER, "in all\ntok/s", True, True)
REPLY = Metric("Whole reply", lambda row: row.latency_ms.typical, MS, "reply\nms", True)
SERVED = (
    Metric("Prompt tokens counted", _own("served_prompt_tokens"), _spelled(str), "prompt\ntokens"),
    Metric("p99 first token", _own("ttft_p99_ms"), MS, "p99 first\ntoken ms", True, True),
    GAP,
    *map(_replies, OUTCOMES),
)
VISIBLE = Metric("First visible token", _own("first_visible_ms"), MS, "first\nvisible ms", True)
