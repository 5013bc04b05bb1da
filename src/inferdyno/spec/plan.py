"""A plan is data: the cases to measure, which of them are compared, and by what method."""

from __future__ import annotations

from dataclasses import asdict, dataclass, field, replace
from typing import Any, Literal

from inferdyno.spec.generation import adapter_name
from inferdyno.spec.history import Checkout
from inferdyno.spec.load import Load, paced_slice_s
from inferdyno.spec.machine import Machine
from inferdyno.spec.results import MetricName, Status
from inferdyno.spec.search import Search
from inferdyno.spec.target import Environment, Notice, Target
from inferdyno.spec.workload import Artifact, Workload

USUAL_PROCESSES = 16
"""For a comparison. If a quarter of all processes are slow, this many miss them once in 100."""
USUAL_S = 10.0
"""The most time, for each case, that goes on reaching `Goal.usual_processes`."""


@dataclass(frozen=True)
class Failure:
    """Why a case has no valid result."""

    status: Status
    reason: str


@dataclass(frozen=True)
class Case:
    """One workload on one target. Indices point into the plan's own tuples."""

    workload: int
    environment: Environment
    target: Target
    engine_version: str | None = None
    artifact: Artifact | None = None
    refusal: Failure | None = None
    """Set, in place of `artifact`, where planning already showed that the case cannot run."""
    role: Literal["result", "reference", "ceiling"] = "result"
    """A reference only supplies outputs; a ceiling is timed, but is not among the results."""
    demand: str = ""
    """What the user named of this case. Some case with each demand must give a valid result."""
    precision_named: bool = False
    """The user asked for this precision, so running at another one is a failure."""
    reference: int | None = None
    """The case whose outputs are taken as right. It may be this one."""
    peer: int | None = None
    """A case of another model whose outputs these are also compared with."""
    library: str | None = None
    """What the target is called where it stands for a convolution library."""
    scored_as: int | None = None
    """A case that computes alike, whose accuracy stands for this one's."""
    rate_hz: float | None = None
    """In a sweep over rates, its group's. It takes the place of the method's."""


@dataclass(frozen=True)
class Method:
    """How long and how finely to measure. docs/method.md gives the reasons for these figures."""

    slice_s: float = 0.012
    rewarm_s: float = 0.004
    rounds: int = 12
    """Undisturbed rounds wanted from each set of processes."""
    turns_s: float = 0.5
    """A slow case makes do with the rounds that fit in this time, in each of its processes."""
    patience_s: float = 2.0
    """How much longer a set of processes goes on measuring in the hope of quiet."""
    probe_calls: int = 400
    probe_s: float = 2.0
    """Warm-up is watched for `probe_calls` or this long, whichever ends first."""
    warmup_calls: int | None = None
    timed_calls: int | None = None
    """Set by the user, these fix the warm-ups in each process, and a case's timed calls in all."""
    shared_workers: bool = False
    """One worker for each target serves all groups in turn, as in a sweep."""
    canary: bool = False
    """Time a fixed scrap of work around each slice, for its `host_share`."""
    time_s: float | None = None
    case_timeout_s: float = 300.0
    tolerance: float | None = None
    energy: bool = False
    profile: Literal["never", "always", "if-slower"] = "never"
    counters: tuple[str, ...] = ()
    """Hardware counters to collect."""
    pin: tuple[int, ...] = ()
    """The only CPUs that workers may use."""
    load: Load | None = None
    sustain: float | None = None
    """The seconds for which each case also runs flat out in one process."""
    fewest_rounds: int | None = None
    """With this, processes that are cheap to start get fewer than `rounds`, down to this many."""
    luck: float | None = None
    """How far a ratio varies between processes. With this, scattered rounds call for more."""
    slice_calls: int = 0
    """A slice is made long enough for this many calls."""
    cold_starts: int = 0
    """In this many of the first replicates, each process is new and starts alone."""
    forks: bool = False
    """The other replicates' processes may be forked, before any engine is imported."""
    trim: float = 0
    """The share of processes at each end that a typical ratio counts only by their rank."""
    errors: bool = False
    """Also find the layers that add each case's error."""
    averages: bool = False
    """A process counts by its mean undisturbed call, as tokens a second must, not its median."""


@dataclass(frozen=True)
class Goal:
    """When a group has been measured enough."""

    half_width: float = 0.02
    """For a ranking: how close, as a fraction, every interval must be."""
    min_processes: int = 4
    give_up_s: float = 15.0
    """Without `Method.time_s`, the time for each case after which a wider interval has to do."""
    margin: float | None = None
    """Set, in percent, for a comparison: each group is then a base and a candidate."""
    max_latency_ms: float | None = None
    max_memory_mib: float | None = None
    same_outputs: bool = False
    allow_undecided: bool = False
    search: Search | None = None
    usual_processes: int = 0
    """Measuring goes on to this many although the goal is met, unless they take too long."""
    margins: dict[MetricName, float] = field(default_factory=dict)
    """What a comparison gates on, each with its margin. With none, it is `typical` alone."""
    max_kl: float | None = None
    """Set where a language model is to be picked."""


@dataclass(frozen=True)
class Plan:
    """Everything that the runner needs. The cases of a group take turns, and can be compared."""

    workloads: tuple[Workload, ...]
    cases: tuple[Case, ...]
    groups: tuple[tuple[int, ...], ...]
    seed: int
    method: Method = Method()
    goal: Goal = Goal()
    notices: tuple[Notice, ...] = ()

    def workload_of(self, case: int) -> Workload:
        """What a case runs."""
        return self.workloads[self.cases[case].workload]

    def adapter_of(self, case: int) -> str:
        """What a worker imports for a case."""
        return adapter_name(self.cases[case].target.engine, self.workload_of(case).kind)

    def method_of(self, group: int) -> Method:
        """The plan's method, at the group's own rate if it has one."""
        method, cases = self.method, self.groups[group]
        if method.load is None or not cases or (rate_hz := self.cases[cases[0]].rate_hz) is None:
            return method
        load = replace(method.load, rate_hz=rate_hz)
        return replace(method, load=load, slice_s=paced_slice_s(rate_hz))


@dataclass(frozen=True)
class Manifest:
    """What is known of a run before anything is measured."""

    command: str
    repeat: tuple[str, ...]
    started: str
    machine: Machine
    plan: Plan
    arguments: dict[str, Any] = field(default_factory=dict)
    """Those that differ from the command's defaults; a resumed run may not change them."""
    checkout: Checkout | None = None

    def origin(self, revision: str | None = None) -> dict[str, Any]:
        """The fields that say what a run is of, or a row whose source is from that `revision`."""
        checkout = Checkout(revision, None, dirty=False) if revision else self.checkout
        return {"label": self.arguments.get("label"), **(asdict(checkout) if checkout else {})}


@dataclass(frozen=True)
class Progress:
    """What a command is doing. `remaining_s` is None until it can be estimated."""

    message: str
    remaining_s: float | None = None
    lasting: bool = False
    """Worth keeping on the screen after the step has passed."""


@dataclass(frozen=True)
class Reading(Progress):
    """About a second of a watched pipeline. `message` is the scenario's name."""

    elapsed_s: float = 0.0
    fps: float = 0.0
    stages_ms: dict[str, float] = field(default_factory=dict)
    memory_mib: float = 0.0
    alerts: tuple[Notice, ...] = ()
    """Those that hold now."""
