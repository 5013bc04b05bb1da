"""The figures of the `conv` commands: counters, imported timings, and who leads overall."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from inferdyno.analysis.evidence import Evidence
from inferdyno.spec.codes import Code
from inferdyno.spec.convolutions import OPERATOR, ConvShape, Counted, ImportedTimes, Score, Trained
from inferdyno.spec.counters import TOTALS, Formula, counters_on, formula
from inferdyno.spec.libraries import SELECTOR
from inferdyno.spec.profiles import KernelTime
from inferdyno.spec.results import ExitStatus, Latency, Outcome, Relative, Requested, Result, Run
from inferdyno.spec.target import Notice
from inferdyno.store.journal import Journal


def _sum(kernel: KernelTime, names: Sequence[str]) -> float | None:
    values = [kernel.counters.get(name) for name in names]
    numbers = [value for value in values if isinstance(value, int | float)]
    return sum(numbers) if len(numbers) == len(values) else None


def _of_kernel(kernel: KernelTime, recipe: Formula) -> float | None:
    above, below = _sum(kernel, recipe.above), _sum(kernel, recipe.below) if recipe.below else 1
    return recipe.scale * above / below if above is not None and below else None


def in_our_names(
    kernels: Sequence[KernelTime], tool: str, counters: Sequence[str]
) -> list[KernelTime]:
    """Each kernel with those of `counters` that its readings give, for one launch."""
    recipes = {name: recipe for name in counters if (recipe := formula(tool, name))}
    renamed = []
    for kernel in kernels:
        values = {name: _of_kernel(kernel, recipe) for name, recipe in recipes.items()}
        renamed.append(replace(kernel, counters={k: v for k, v in values.items() if v is not None}))
    return renamed


def for_one_call(kernels: Sequence[KernelTime], counter: str, calls: int) -> float | None:
    """A count adds up. A ratio is weighted by the kernels' times, or failing that by launches."""
    having = [(k, value) for k in kernels if (value := _sum(k, [counter])) is not None]
    if not having:
        return None
    if counter in TOTALS:
        return sum(value * (kernel.count or 1) for kernel, value in having) / calls
    timed = any(kernel.ms for kernel, _ in having)
    weighted = [((k.ms or 0) if timed else (k.count or 1), value) for k, value in having]
    return sum(weight * value for weight, value in weighted) / sum(w for w, _ in weighted)


@dataclass(frozen=True)
class Contest:
    """The libraries that met on one device and thread count, in one run."""

    device: str
    threads: int | None
    results: tuple[Result, ...]
    costs: dict[ConvShape, dict[str, float]]
    """Milliseconds a call, for the valid results: `typical`, or an import's mean."""
    disturbed: int = 0
    """On this many shapes the machine was seldom quiet, and `costs` holds each fastest call.

    Their `typical` mixes quiet and disturbed slices in proportions that differ by library, by far
    more than the libraries do. Interference only adds time, so it moves the fastest call least.
    """
    twins: dict[ConvShape, str | None] = field(default_factory=dict)
    """Where a selector was timed: the library that it picked, or None if that was not timed too."""

    @property
    def libraries(self) -> list[str]:
        return list(dict.fromkeys(row.library or "" for row in self.results))

    @property
    def notices(self) -> tuple[Notice, ...]:
        message = (
            f"The machine was seldom quiet for {self.disturbed} of the {len(self.costs)} shapes, "
            "so there the libraries are compared by their fastest calls."
        )
        return (Notice(Code.FASTEST_CALLS, message),) if self.disturbed else ()

    def fastest(self, shape: ConvShape) -> str | None:
        """A selector borrows a library's kernel, so it counts only in that library's absence."""
        alone = shape in self.twins and self.twins[shape] is None
        times = {name: ms for name, ms in self.costs[shape].items() if name != SELECTOR or alone}
        return min(times, key=times.__getitem__, default=None)

    def selector_noise(self) -> float | None:
        """The selector's total over that of its picks' own rows, which ran the same kernels."""
        costs = self.costs
        pairs = [(costs[s][SELECTOR], costs[s][twin]) for s, twin in self.twins.items() if twin]
        return sum(own for own, _ in pairs) / sum(twin for _, twin in pairs) if pairs else None

    def standings(self) -> tuple[int, list[Score]]:
        """Over the shapes that all ran, and their number. A library that ran none is left out."""
        ran = {name for times in self.costs.values() for name in times}
        common = {s: t for s, t in self.costs.items() if len(t) == len(ran) and self.fastest(s)}
        best = [times[self.fastest(shape) or ""] for shape, times in common.items()]
        scores = []
        for name in sorted(ran) if common else ():
            own = [times[name] for times in common.values()]
            missed = sum(ms > least for ms, least in zip(own, best, strict=True)) / len(own)
            scores.append(Score(name, sum(own), sum(own) / sum(best), missed))
        return len(common), sorted(scores, key=lambda score: score.total_ms or 0)


def _twins(timed: Sequence[Result]) -> dict[ConvShape, str | None]:
    """An imported selector's log does not say which library it ran, and gets no entry."""

    def kernel(row: Result) -> tuple[str, str, str]:
        return row.model, row.engine, str(row.options)

    names = {kernel(row): row.library for row in timed if row.library != SELECTOR}
    return {
        ConvShape.of_config(row.config or {}): names.get(kernel(row))
        for row in timed
        if row.library == SELECTOR and row.engine != SELECTOR
    }


def _contest(device: str, threads: int | None, rows: Sequence[Result]) -> Contest:
    valid = [row for row in rows if row.status == "ok"]
    noisy = {row.model for row in valid if any(w.code == Code.DISTURBED for w in row.warnings)}
    costs: dict[ConvShape, dict[str, float]] = {}
    timed = []
    for row in rows:
        times, latency = costs.setdefault(ConvShape.of_config(row.config or {}), {}), row.latency_ms
        ms = latency.min if row.model in noisy else latency.typical or latency.mean
        if row.status == "ok" and ms:
            times[row.library or ""] = ms
            timed.append(row)
    return Contest(device, threads, tuple(rows), costs, len(noisy), _twins(timed))


def contests(run: Run) -> list[Contest]:
    """Empty for a run with no convolution libraries."""
    rows: dict[tuple[str, int | None], list[Result]] = {}
    for row in (row for row in run.results if row.library):
        device, threads = row.requested.device, row.requested.threads
        rows.setdefault((device, threads if device == "cpu" else None), []).append(row)
    return [_contest(device, threads, results) for (device, threads), results in rows.items()]


def counted_kernels(journal: Journal) -> dict[int, tuple[Counted, list[KernelTime]]]:
    """By case: its latest record, and its kernels with the counters that were asked for."""
    latest = {event.case: event for event in journal.events(Counted)}
    asked = journal.plan.method.counters
    return {
        case: (event, in_our_names(event.kernels or (), event.tool or "", asked))
        for case, event in latest.items()
    }


def _why_missing(name: str, device: str, counted: Counted | None) -> str:
    if not counters_on(device, (name,)):
        return f"A {'CPU' if device == 'cpu' else 'GPU'} has no such counter."
    if counted is None or counted.kernels is None:
        return "The run ended before its counters were read. Finish it with --resume."
    if counted.tool and formula(counted.tool, name) is None:
        return f"{counted.tool} has no equivalent."
    return counted.problem or f"{counted.tool} gave no value on this device."


def _with_counters(
    row: Result, asked: Sequence[str], counted: Counted | None, kernels: Sequence[KernelTime]
) -> Result:
    values = {name: for_one_call(kernels, name, counted.calls if counted else 1) for name in asked}
    missing: dict[str, list[str]] = {}
    for name in (name for name, value in values.items() if value is None and row.status == "ok"):
        missing.setdefault(_why_missing(name, row.requested.device, counted), []).append(name)
    notices = (
        Notice(Code.COUNTER_MISSING, f"Not measured: {', '.join(names)}. {why}")
        for why, names in missing.items()
    )
    return replace(row, counters=values, warnings=(*row.warnings, *notices))


def _imported_row(event: ImportedTimes, group: int) -> Result:
    kernel_ms = sum(kernel.ms or 0 for kernel in event.kernels if not kernel.added)
    ms = kernel_ms / event.iterations or None
    names = dict.fromkeys(name for kernel in event.counted for name in kernel.counters)
    return Result(
        system=event.system,
        model=event.shape.name,
        engine=event.library,
        requested=Requested("cuda"),
        status="ok" if ms else "failed" if event.problem else "skipped",
        reason=None if ms else event.problem or "There is no timing log, only counters.",
        group=group,
        operator=OPERATOR,
        config=event.shape.config,
        flops=event.shape.flops,
        gflops=ms and event.shape.flops / ms / 1e6,
        latency_ms=Latency(mean=ms),
        calls=event.iterations if ms else None,
        library=event.library,
        counters={name: for_one_call(event.counted, name, event.iterations) for name in names},
        warnings=event.notices,
    )


def _with_imports(run: Run, events: Sequence[ImportedTimes]) -> Run:
    """One log is one process, so a ratio has no interval and no verdict."""
    groups = {shape: n for n, shape in enumerate(dict.fromkeys(event.shape for event in events))}
    rows = [_imported_row(event, groups[event.shape]) for event in events]
    least: dict[str, float] = {}
    for row in rows:
        if ms := row.latency_ms.mean:
            least[row.model] = min(ms, least.get(row.model, ms))
    ranked = tuple(
        replace(row, relative=Relative(ms / least[row.model], None, None, None))
        if (ms := row.latency_ms.mean)
        else row
        for row in rows
    )
    return replace(run, results=ranked, machine=None)


def with_convolutions(run: Run, evidence: Evidence, cases: Sequence[int]) -> Run:
    """Imported times, a selector's figures, or a sweep's counters.

    An import and a training measure nothing, so the machine that they ran on is not shown.
    """
    journal = evidence.journal
    if imports := journal.events(ImportedTimes):
        return _with_imports(run, imports)
    for trained in journal.events(Trained):
        return replace(run, selector=trained.figures, warnings=trained.notices, machine=None)
    notices = (notice for contest in contests(run) for notice in contest.notices)
    run = replace(run, warnings=(*run.warnings, *notices))
    if not (asked := journal.plan.method.counters):
        return run
    counted = counted_kernels(journal)
    rows = (
        _with_counters(row, asked, *counted.get(case, (None, ())))
        for row, case in zip(run.results, cases, strict=True)
    )
    return replace(run, results=tuple(rows))


def convolution_outcome(run: Run, evidence: Evidence) -> Outcome:
    """A training has no cases, and an import is of use if it read anything."""
    if not evidence.journal.events(ImportedTimes):
        return Outcome(allows_failed_cases=run.selector is not None)
    read = any(row.latency_ms.mean or row.counters for row in run.results)
    return Outcome(ExitStatus.FINE if read else ExitStatus.NO_RESULT, allows_failed_cases=True)
