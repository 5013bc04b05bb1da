"""What commands return, and what `--json` prints. An unmeasured value is None, never zero."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field, replace
from enum import IntEnum
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from inferdyno.spec.accuracy import Accuracy, SampleTable
from inferdyno.spec.boards import BoardState
from inferdyno.spec.convolutions import SelectorFigures
from inferdyno.spec.energy import Energy
from inferdyno.spec.errors import UsageError
from inferdyno.spec.generation import GenerationFigures
from inferdyno.spec.history import History
from inferdyno.spec.layer_errors import Errors
from inferdyno.spec.layers import Difference
from inferdyno.spec.load import Pacing
from inferdyno.spec.machine import Machine
from inferdyno.spec.pipeline import PipelineFigures
from inferdyno.spec.profiles import Profile
from inferdyno.spec.quantizing import Quantized
from inferdyno.spec.requests import RequestFigures
from inferdyno.spec.search import Tuning
from inferdyno.spec.sustain import Sustained
from inferdyno.spec.target import Notice
from inferdyno.spec.video import VideoFigures
from inferdyno.spec.views import views
from inferdyno.spec.words import count
from inferdyno.spec.workload import Kind

if TYPE_CHECKING:
    import altair
    import pandas

JSON_FORMAT = 1
PAGE = "report.html"
"""The name of the page that a measuring command leaves in its run folder."""


class ExitStatus(IntEnum):
    """How a command ends."""

    FINE = 0
    SLOWER = 1
    """Or over a budget."""
    BAD_INPUT = 2
    UNDECIDED = 3
    NO_RESULT = 4
    """Nothing was measured, or a target that was asked for by name gave no valid result."""
    INTERRUPTED = 130


class Outcome(NamedTuple):
    """What one feature has to say about a run's exit status."""

    status: ExitStatus = ExitStatus.FINE
    allows_failed_cases: bool = False
    """The status is then not `NO_RESULT` merely because a target gave no valid result."""


def worst_status(statuses: Iterable[ExitStatus]) -> ExitStatus:
    """The one that a command ends with."""
    order = ("FINE", "UNDECIDED", "SLOWER", "NO_RESULT", "BAD_INPUT", "INTERRUPTED")
    return max(statuses, key=lambda status: order.index(status.name), default=ExitStatus.FINE)


Status = Literal["ok", "mismatch", "unsupported", "unavailable", "skipped", "failed", "timeout"]
Verdict = Literal["equivalent", "slower", "faster", "undecided"]
MetricName = Literal["typical", "mean", "p90", "p99", "cold-start", "memory", "first-token"]


@dataclass(frozen=True)
class Requested:
    """The target as it was asked for."""

    device: str
    precision: str | None = None
    threads: int | None = None
    recipe: str | None = None
    """Of int8, where it is not `static`."""


@dataclass(frozen=True)
class Actual:
    """The target as the engine reported it."""

    device: str | None = None
    precision: str | None = None
    threads: int | None = None
    precision_share: float | None = None
    """The share of the multiply-accumulates that ran at `precision`."""
    delegated_share: float | None = None
    """The share of them that ExecuTorch gave to XNNPACK."""


@dataclass(frozen=True)
class Tensor:
    """The shape and type of one input."""

    shape: tuple[int, ...]
    dtype: str


@dataclass(frozen=True)
class Latency:
    """Milliseconds a call. `low` and `high` bound `typical`; the rest cover every timed call."""

    typical: float | None = None
    low: float | None = None
    high: float | None = None
    mean: float | None = None
    std: float | None = None
    min: float | None = None
    max: float | None = None
    p50: float | None = None
    p90: float | None = None
    p95: float | None = None
    p99: float | None = None


@dataclass(frozen=True)
class Histogram:
    """Timed calls by duration. There is one more edge than there are counts."""

    edges_ms: tuple[float, ...]
    counts: tuple[int, ...]


@dataclass(frozen=True)
class Relative:
    """Latency over that of the fastest result for the same model."""

    ratio: float
    low: float | None
    high: float | None
    verdict: Literal["fastest", "tied", "slower"] | None
    """None where too few processes were measured to say."""


@dataclass(frozen=True)
class Memory:
    """Resident MiB of a fresh process: with the engine imported, once loaded, and at its peak."""

    idle: float | None = None
    loaded: float | None = None
    peak: float | None = None
    device_peak: float | None = None


@dataclass(frozen=True)
class Copies:
    """Milliseconds to hand inputs to the engine and to fetch outputs. Latency leaves both out."""

    inputs: float
    outputs: float


@dataclass(frozen=True)
class Result:
    """One model on one target."""

    system: str
    model: str
    engine: str
    requested: Requested
    status: Status = "ok"
    reason: str | None = None
    timestamp: str | None = None
    """When the run started, in ISO 8601."""
    group: int | None = None
    """Results of one run with the same group were measured in turns, and can be ranked."""
    model_sha256: str | None = None
    converter: str | None = None
    file_bytes: int | None = None
    weight_bytes: int | None = None
    engine_version: str | None = None
    env: str | None = None
    options: dict[str, str] = field(default_factory=dict)
    operator: str | None = None
    config: dict[str, Any] | None = None
    actual: Actual = Actual()
    inputs: dict[str, Tensor] = field(default_factory=dict)
    flops: int | None = None
    gflops: float | None = None
    bytes_moved: int | None = None
    roofline_share: float | None = None
    cache_resident: bool | None = None
    latency_ms: Latency = Latency()
    processes: int | None = None
    calls: int | None = None
    relative: Relative | None = None
    output_error: float | None = None
    load_ms: float | None = None
    first_call_ms: float | None = None
    device_ms: float | None = None
    copy_ms: Copies | None = None
    memory_mib: Memory = Memory()
    energy_j: float | None = None
    """For one call, with the idle power in it."""
    energy: Energy | None = None
    accuracy: Accuracy | None = None
    library: str | None = None
    counters: dict[str, float | None] = field(default_factory=dict)
    concurrency: int = 1
    batch: int = 1
    """The samples in a request, where a search chose their number."""
    throughput: float | None = None
    """Requests a second."""
    throughput_low: float | None = None
    throughput_high: float | None = None
    pacing: Pacing | None = None
    scenario: str | None = None
    fps: float | None = None
    fps_low: float | None = None
    fps_high: float | None = None
    stages_ms: dict[str, float] | None = None
    detections: int | None = None
    error_rate: float | None = None
    pipeline: PipelineFigures | None = None
    warnings: tuple[Notice, ...] = ()
    histogram: Histogram | None = field(default=None, repr=False)
    samples: SampleTable | None = field(default=None, repr=False, compare=False)
    sustained: Sustained | None = None
    cold_start_ms: dict[str, float | None] | None = None
    """To the first answer: `typical`, `low`, `high`; its parts `import`, `load`, `first_call`."""
    requests: RequestFigures | None = None
    commit: str | None = None
    """The run's, or under `--git` the one that the source was taken from."""
    revision: str | None = None
    """The commit of the model's repository on the Hugging Face Hub."""
    rate_hz: float | None = None
    """Its value of `--rate`. Unlike `pacing`, a row that was not timed has it too."""
    max_rate: float | None = None
    """The most Poisson arrivals a second with a p99 within `--max-p99`. Zero if no rate holds."""
    max_rate_low: float | None = None
    max_rate_high: float | None = None
    branch: str | None = None
    dirty: bool | None = None
    label: str | None = None
    """These three are the run's, but a source that `--git` took has no branch and is clean."""
    quantized: Quantized | None = None
    fixed_shapes: bool = False
    """Its converted file takes only these inputs' shapes, although the source takes others."""
    generation: GenerationFigures | None = None
    video: VideoFigures | None = None
    board: BoardState | None = None
    """With `--on`: how hot the board ran around this case, and whether it was throttled."""
    is_reference: bool = False
    """Its outputs are taken as right: the other rows of its model are checked against them."""

    @property
    def kind(self) -> Kind:
        """Each has tables and charts of its own."""
        if self.generation:
            return "generation"
        return "pipeline" if self.scenario else "model" if self.operator is None else "operator"


@dataclass(frozen=True)
class Change:
    """One gated metric of the candidate over that of the base."""

    ratio: float | None
    low: float | None
    high: float | None
    verdict: Verdict
    margin: float
    """In percent."""
    base: float | None = None
    """The base's own figure, in milliseconds or MiB. The candidate's is this times the ratio."""

    @property
    def is_no_worse(self) -> bool:
        """Whether its interval rules out a rise past the margin."""
        return self.high is not None and self.high < 1 + self.margin / 100


@dataclass(frozen=True)
class Comparison:
    """Candidate over base. `base` and `candidate` are indices into the results.

    The ratio is that of the typical latencies, and the verdict sums up those of `metrics`.
    """

    base: int
    candidate: int
    ratio: float | None
    low: float | None
    high: float | None
    verdict: Verdict
    margin: float
    """In percent."""
    detectable: float | None = None
    """The smallest change, in percent, that an interval this wide tells from none."""
    decided_by: MetricName | None = None
    metrics: dict[MetricName, Change] = field(default_factory=dict)

    @property
    def has_intervals(self) -> bool:
        """Whether enough was measured for one on every gated metric."""
        return self.low is not None and all(one.low is not None for one in self.metrics.values())


@dataclass(frozen=True)
class Gate:
    """One limit checked on one result. `passed` is None where the evidence cannot tell."""

    name: Literal["max-latency", "max-memory", "same-outputs"]
    result: int
    passed: bool | None
    message: str


@dataclass(frozen=True)
class Ceiling:
    """The best that any engine reached on one device: the roof and the slope of a roofline."""

    device: str
    precision: str
    threads: int | None
    gflops: float | None
    bandwidth_gb_s: float | None


@dataclass(frozen=True)
class Run:
    """Everything that one run folder, or one imported file, holds."""

    results: tuple[Result, ...]
    run_dir: str | None = None
    command: str | None = None
    """The command's name, such as `run`; None for an imported file."""
    repeat: tuple[str, ...] = ()
    """The command line that repeats the run, word by word."""
    started: str | None = None
    seed: int | None = None
    machine: Machine | None = None
    finished: bool = True
    """False for a run that was interrupted, and for a dry run."""
    estimate_s: float | None = None
    """For a dry run: about how long measuring would take."""
    comparisons: tuple[Comparison, ...] = ()
    gates: tuple[Gate, ...] = ()
    ceilings: tuple[Ceiling, ...] = ()
    profiles: tuple[Profile, ...] = ()
    differences: tuple[Difference, ...] = ()
    selector: SelectorFigures | None = None
    best: int | None = None
    tuning: Tuning | None = None
    warnings: tuple[Notice, ...] = ()
    exit_status: ExitStatus = ExitStatus.FINE
    arguments: dict[str, Any] = field(default_factory=dict, repr=False, compare=False)
    """The keywords that were given and that decided what was measured. Not in the JSON."""
    more_time_s: float | None = None
    """Where `--time` ended the run short of its goal: about how much more it would have taken."""
    answer: tuple[str, ...] = ()
    """What a finished run shows, with its doubts, in the sentences that every view prints."""
    history: History | None = None
    commit: str | None = None
    """Of the repository that holds the sources, or else the working folder, when the run began."""
    branch: str | None = None
    dirty: bool | None = None
    """Whether files that git tracks had changes that were not committed."""
    label: str | None = None
    errors: tuple[Errors, ...] = ()
    """From `profile --errors`, for each result that ran and is not its own reference."""
    machines: tuple[Run, ...] = ()
    """From a fleet: each machine's own run, whole. Its indices point into its own results."""

    def to_dict(self) -> dict[str, Any]:
        """The `--json` document."""
        rows = tuple(replace(row, histogram=None, samples=None) for row in self.results)
        document = {"format": JSON_FORMAT, **asdict(replace(self, results=rows, machines=()))}
        document["machines"] = tuple(own.to_dict() for own in self.machines)
        del document["arguments"]
        for row in document["results"]:
            del row["histogram"], row["samples"]
        return document

    @property
    def pick(self) -> Result | None:
        """The one result that the answer of `run` or `tune` recommends.

        None where it names no winner, or one for each of several models or rates.
        """
        return views().pick(self)

    def results_frame(self) -> pandas.DataFrame:
        """A row for each result. Columns are the JSON's keys, as in `latency_ms_typical`.

        A result that is not `ok` has no speeds. It needs the `notebook` extra.
        """
        return views().results_frame(self)

    def calls_frame(self) -> pandas.DataFrame:
        """A row for each timed call of an `ok` result, read from the run's folder.

        `counted` is False in the slices that the typical latency leaves out as disturbed. It needs
        the `notebook` extra.
        """
        return views().calls_frame(self)

    def charts(self) -> dict[str, altair.LayerChart]:
        """The page's charts as Altair objects, by title. It needs the `notebook` extra."""
        return views().charts(self)

    def __fspath__(self) -> str:
        """A run stands for its folder wherever a path is taken."""
        if self.run_dir is None:
            raise UsageError("This Run has no folder, as after a dry run. Measure first.")
        return self.run_dir

    def __repr__(self) -> str:
        state = "a dry run" if self.estimate_s is not None else not self.finished and "unfinished"
        facts = (self.command, count(len(self.results), "result"), state)
        answer = textwrap.shorten(" ".join(self.answer), 160, placeholder=" ...")
        return (
            f"<Run: {', '.join(str(fact) for fact in facts if fact)}. {answer}".rstrip(" .") + ">"
        )

    def _repr_html_(self) -> str:
        return views().html(self)


class Interrupted(KeyboardInterrupt):
    """Ctrl-C while measuring. `run` holds what was measured, and its folder can be resumed."""

    def __init__(self, run: Run) -> None:
        super().__init__(run.run_dir)
        self.run = run
