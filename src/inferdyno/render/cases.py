"""What every table and chart needs to know of a result: its time, its name and its neighbours."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import lru_cache
from itertools import compress
from typing import TypeVar, cast

from inferdyno.spec.requests import RequestFigures
from inferdyno.spec.results import Ceiling, Result, Run, Status
from inferdyno.spec.words import count

_Item = TypeVar("_Item")
_Key = TypeVar("_Key", bound=Hashable)


def grouped(items: Iterable[_Item], key: Callable[[_Item], _Key]) -> dict[_Key, list[_Item]]:
    """Groups, and their members, in the order in which they first appear."""
    groups: dict[_Key, list[_Item]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def is_dropped(run: Run, result: Result) -> bool:
    """Whether a search tried it, and then left it behind. The JSON calls that `skipped` too."""
    return bool(run.tuning and run.finished and result.status == "skipped" and result.load_ms)


def shown_results(run: Run) -> list[Result]:
    """With the status that every table shows."""
    dropped = cast(Status, "dropped")
    return [replace(r, status=dropped) if is_dropped(run, r) else r for r in run.results]


def valid_time_ms(result: Result) -> float | None:
    """The latency that may be ranked: typical, or an imported summary's mean. None unless `ok`."""
    return (result.latency_ms.typical or result.latency_ms.mean) if result.status == "ok" else None


def interval_ms(result: Result) -> tuple[float, float] | None:
    """The measured 95% interval of a valid result, where it has one."""
    low, high = result.latency_ms.low, result.latency_ms.high
    return (low, high) if low and high and result.status == "ok" else None


def ceiling_of(run: Run, result: Result) -> Ceiling | None:
    """The roofline that a result is held against."""
    target = result.requested
    matching = [
        ceiling
        for ceiling in run.ceilings
        if (ceiling.device, ceiling.precision) == (target.device, precision_of(result))
        and ceiling.threads in (None, target.threads or result.actual.threads)
    ]
    return max(matching, key=lambda ceiling: ceiling.threads is not None, default=None)


def precision_of(result: Result) -> str | None:
    """As asked for, else as read back."""
    return result.requested.precision or result.actual.precision


def as_run(requested: object, actual: object) -> str | None:
    """A setting as it was read back, and what was asked for where that differs."""
    if requested is None or actual is None or requested == actual:
        return str(requested or actual or "") or None
    return f"{actual} (asked for {requested})"


def precision_text(result: Result) -> str:
    """What really ran, with any recipe: `int8 dynamic`, or `fp32 with int8 weights`."""
    asked, ran = result.requested, result.actual.precision or result.requested.precision
    if not asked.recipe:
        return ran or ""
    return f"{'' if ran == asked.precision else f'{ran} with '}{asked.precision} {asked.recipe}"


def precision_asked(result: Result) -> str | None:
    """With any recipe."""
    return " ".join(filter(None, (precision_of(result), result.requested.recipe))) or None


def precision_as_run(result: Result) -> str | None:
    """With what was asked for, where that differs."""
    if result.requested.recipe:
        return precision_text(result)
    return as_run(precision_of(result), result.actual.precision)


@lru_cache(maxsize=4096)
def moment(timestamp: str | None) -> datetime | None:
    """In UTC. A time with no zone is taken to be in UTC already."""
    try:
        parsed = datetime.fromisoformat(timestamp or "")
        return parsed.astimezone(UTC) if parsed.tzinfo else parsed.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        return None


@lru_cache(maxsize=4096)
def date_text(timestamp: str | None) -> str | None:
    """Such as `2025-01-31 14:00:05`, in UTC."""
    when = moment(timestamp)
    return when.isoformat(" ", "seconds")[:19] if when else None


def length_range(shortest: float, longest: float) -> str:
    """Such as `12-40` or `1.5-9.2`."""
    ends = (
        f"{n:,.0f}" if n >= 100 or n == int(n) else f"{n:.2g}" if n < 10 else f"{n:.1f}"
        for n in (shortest, longest)
    )
    return "-".join(dict.fromkeys(ends))


def requests_text(requests: RequestFigures) -> str:
    """Such as `100 requests of 5-61 tokens`."""
    span = length_range(requests.shortest, requests.longest)
    if requests.unit == "values" and requests.shortest == requests.longest:
        return count(requests.count, "request")
    return f"{count(requests.count, 'request')} of {span} {requests.unit}"


def shape_text(result: Result) -> str:
    """An operator's configuration, or a model's input shapes, or its set of requests."""
    if result.requests:
        return requests_text(result.requests)
    if result.operator is not None:
        return " ".join([f"{k}={v}" for k, v in (result.config or {}).items() if k != "name"])
    return " ".join(
        f"{name}={'x'.join(map(str, tensor.shape)) or 'scalar'}"
        for name, tensor in result.inputs.items()
    )


def is_swept(result: Result) -> bool:
    """Whether it is of an operator sweep. Convolution libraries are judged apart."""
    return result.operator is not None and not result.library


def operator_results(runs: Sequence[Run]) -> list[tuple[int, Result]]:
    """Each operator result with its run's index. A sweep given as folder and as CSV counts once."""
    first_run: dict[tuple[object, ...], int] = {}
    kept = []
    # Run folders come first, because they hold more than the CSVs written from them.
    for index in sorted(range(len(runs)), key=lambda index: runs[index].command is None):
        for result in filter(is_swept, runs[index].results):
            measurement = (
                result.system, moment(result.timestamp), result.engine, result.requested,
                result.operator, shape_text(result), result.latency_ms.typical,
                valid_time_ms(result),
            )  # fmt: skip
            if first_run.setdefault(measurement, index) == index:
                kept.append((index, result))
    return kept


def subject_text(result: Result) -> str:
    """A model's name, or an operator case's. An imported one has only its configuration."""
    unnamed = result.model == result.operator
    return f"{result.operator} {shape_text(result)}" if unnamed else result.model


def rate_text(result: Result) -> str:
    """Such as `30 a second`. Empty for a row that was given no `--rate`."""
    return f"{result.rate_hz:g} a second" if result.rate_hz else ""


def options_text(result: Result) -> str:
    """The engine's options, as typed."""
    return " ".join(f"{key}={value}" for key, value in result.options.items())


def qualifiers(results: Sequence[Result]) -> list[tuple[str, ...]]:
    """For each result, the settings in which it differs from others of its engine on its device.

    Machines are taken one by one: each one's own thread count is no difference.
    """
    keys = [(r.system, r.engine, r.requested.device, precision_asked(r)) for r in results]
    pairs = list(zip(keys, map(_settings, results), strict=True))
    words = {}
    for key, members in grouped(set(pairs), lambda pair: pair[0]).items():
        settings = [setting for _, setting in members]
        varies = [len(set(values)) > 1 for values in zip(*settings, strict=True)]
        for setting in settings:
            words[key, setting] = tuple(filter(None, compress(setting, varies)))
    return [words[pair] for pair in pairs]


def target_labels(results: Sequence[Result]) -> list[str]:
    """Such as `openvino cpu fp32`, with whatever else tells these results apart."""
    labels = []
    for result, words in zip(results, qualifiers(results), strict=True):
        device = as_run(result.requested.device, result.actual.device)
        target = (result.engine, device, precision_as_run(result))
        labels.append(", ".join((" ".join(filter(None, target)), *words)))
    return labels


def common_words(results: Iterable[Result]) -> str:
    """The machine, model and target, as far as all these results share them. For the filter."""
    facts = {
        (r.system, r.operator or r.model, r.engine, r.actual.device or r.requested.device,
         r.actual.precision or r.requested.precision, r.label)
        for r in results
    }  # fmt: skip
    shared = (set(values) for values in zip(*facts, strict=True))
    return " ".join(filter(None, (values.pop() for values in shared if len(values) == 1)))


def _settings(result: Result) -> tuple[str, ...]:
    threads = result.requested.threads
    return (
        count(threads, "thread") if threads else "",
        f"{result.concurrency} in flight",
        rate_text(result),
        f"batch {result.batch}",
        result.env or "",
        options_text(result),
        result.converter or "",
    )
