"""Every warning that inferdyno gives. `scripts/warning_table.py` puts them in the manual."""

# One line for each code reads better than wrapped lines do.
# ruff: noqa: E501

from __future__ import annotations

from enum import Enum


class Code(str, Enum):
    """A warning's code, which is stored and never changes. It equals, and prints as, its text."""

    meaning: str
    """One sentence of Markdown for the manual."""

    def __new__(cls, code: str, meaning: str = "") -> Code:
        member = str.__new__(cls, code)
        member._value_ = code
        member.meaning = meaning
        return member

    def __str__(self) -> str:
        return str(self.value)

    # fmt: off
    ACCURACY_UNRESOLVED = "accuracy-unresolved", "The interval of the pick's accuracy drop reaches past the limit; score more `--samples`."
    ASSUMED_SHAPE = "assumed-shape", "A free dimension got a default size; set it with `--dim` or `--shape`."
    BAD_ROW = "bad-row", "An invalid CSV row was left out."
    BAD_TIMESTAMP = "bad-timestamp", "Dates that do not start with the year were ignored."
    BATTERY = "battery", "The machine is on battery, which lowers its clocks."
    BROKEN_IMAGES = "broken-images", "A pipeline left out images that are damaged or too large."
    BUSY = "busy", "Other processes are using the CPUs."
    CALIBRATED_ON_SAMPLES = "calibrated-on-samples", "int8 was calibrated on scored images; lower `--samples` or give `--calibration`."
    COUNTER_MISSING = "counter-missing", "A sweep's hardware counter could not be read, and is null."
    CUT_OFF = "cut-off", "A Relay log is cut off, so operators may be missing."
    DATA_DEPENDENT = "data-dependent", "The time depends on input values, which are made up; give `--input-data`."
    DEFAULTS_INCLUDED = "defaults-included", "`tune` also measured the engine's defaults, which your flags left out, to give the gain."
    DELEGATE_FAILED = "delegate-failed", "The log shows that a TFLite delegate failed."
    DENORMALS = "denormals", "Some weights are denormal, which slows many CPUs; round them to zero."
    DISTURBED = "disturbed", "The machine was seldom quiet, so the figures include interference."
    EMPTY_SHARD = "empty-shard", "This shard has no work; use fewer shards."
    ENERGY_DISTURBED = "energy-disturbed", "The energy figures include other processes' work."
    ENERGY_NOT_MEASURED = "energy-not-measured", "The device's energy sensor is absent, unreadable, stuck or was reset."
    ENERGY_PARTIAL = "energy-partial", "Energy covers the device, but not the host or its DRAM."
    ENERGY_WITHOUT_LOAD = "energy-without-load", "Energy is for one request at a time, not the run's load."
    ENGINE_CACHED = "engine-cached", "Load time leaves out TensorRT's build; `--option tensorrt:cache=false` includes it."
    ENGINE_UNAVAILABLE = "engine-unavailable", "A sweep left out an engine or library that cannot run here."
    ESTIMATED = "estimated", "Kernel times are the engine's forecast, not measurements."
    FASTEST_CALLS = "fastest-calls", "Disturbed shapes are judged by each library's fastest call."
    GOVERNOR = "governor", "The CPU's clock follows the load; `machine tune` holds it."
    GUESSED_ENCODING = "guessed-encoding", "A table is not Unicode; save it as UTF-8 if names look wrong."
    HOST_SIDE_TIMES = "host-side-times", "An imported profile has the host's times for GPU or DLA work."
    HOST_TIMES = "host-times", "Kernels were timed on the host, which may cover only their launch."
    IMAGES_MISSING = "images-missing", "mAP leaves out annotated images that are not in the folder."
    IMAGES_SAMPLED = "images-sampled", "A pipeline used only an even sample of the folder's images."
    IMPRECISE = "imprecise", "An interval is wider than its goal; allow more `--time`."
    INCLUDES_SET_UP = "includes-set-up", "Over 1% of an imported time is set-up, such as TensorRT's trials."
    ITERATIONS_DOUBTFUL = "iterations-doubtful", "The logs seem to hold fewer iterations than `--iterations` says."
    LABELS_ONLY = "labels-only", "The selector learned from labels, so it may lose time; train on timings."
    LAYERS_LEFT_OUT = "layers-left-out", "Convolutions that a sweep cannot express, such as dilated ones, were left out."
    LAYERS_SQUARED = "layers-squared", "An oblong input was taken as the square of the same area."
    LIBRARY_LEFT_OUT = "library-left-out", "Training left out a library with times for under half the shapes."
    LOST_EVENTS = "lost-events", "nvprof lost some of its records."
    LOW_FPS = "low-fps", "The frame rate is below `--min-fps`."
    MACHINE_BUSY = "machine-busy", "A machine was measuring, so its engine versions were not compared."
    MACHINE_SKIPPED = "machine-skipped", "A machine could not report what it has, and was left out."
    MACHINE_UNFINISHED = "machine-unfinished", "A machine did not finish its job; use `fleet run --resume`."
    MAP_DOUBTFUL = "map-doubtful", "mAP is absent or suspect; check `--head` and the order of classes."
    MAPPED_BY_ORDER = "mapped-by-order", "Kernels were tied to nodes by order, so equal layers may be swapped."
    MEMORY_GROWING = "memory-growing", "A pipeline's memory rose through every quarter of its run."
    MISSING_COUNTER = "missing-counter", "Nsight Compute's log reports an error, so a counter may be missing."
    MIXED_PRECISION = "mixed-precision", "Only part of the work ran at the row's precision."
    MODEL_UNAVAILABLE = "model-unavailable", "The suite left out a model whose weights could not be had."
    NATIVE_FILE = "native-file", "The row ran the file that you supplied for this engine."
    NEAR_CHANCE = "near-chance", "Accuracy is near chance; check the labels and the preprocessing."
    NO_INFERENCE = "no-inference", "No inference finished, so times cover the whole trace."
    NO_INTERVAL = "no-interval", "Fewer than three processes were measured; allow more `--time`."
    NO_NOISE_EVIDENCE = "no-noise-evidence", "The system reports no scheduling delays, so disturbed slices are kept."
    NOT_INTERLEAVED = "not-interleaved", "The cases did not fit in memory together, so whole processes took turns."
    NOT_SETTLED = "not-settled", "The speed was still changing as calls went on; try `--warmup`."
    ONE_INFERENCE = "one-inference", "The trace holds one inference, so its times include warming up."
    OTHER_MACHINE = "other-machine", "The selector was trained on another processor."
    OUTPUTS_UNCHECKED = "outputs-unchecked", "The inputs or the reference could not confirm the outputs; try `--input-data`."
    OUTSIDE_RANGE = "outside-range", "A shape lies beyond those that the selector was trained on."
    OVERLOAD = "overload", "Requests arrive faster than they are served; lower `--rate` or raise `--concurrency`."
    OVERSUBSCRIBED = "oversubscribed", "There are more threads than CPUs; use fewer `--threads` or streams."
    P99_UNRESOLVED = "p99-unresolved", "The pick had too few calls to check `--max-p99`."
    PICKS_FAILED = "picks-failed", "The selector sometimes picks a library that failed on the shape."
    PIN_IGNORED = "pin-ignored", "The engine moved threads outside `--pin`."
    PLACEMENT_UNVERIFIED = "placement-unverified", "The engine may have used the CPU in place of the device."
    POORLY_MAPPED = "poorly-mapped", "Under 90% of kernel time is tied to source nodes."
    PRECISION_CHANGED = "precision-changed", "Most of the work ran at another precision than the model's."
    PRECISION_UNVERIFIED = "precision-unverified", "The provider does not say whether it computes in int8."
    PROFILER_OVERHEAD = "profiler-overhead", "The profiler made a call over 1.25 times as long."
    QUOTA = "quota", "A CPU quota will throttle threads beyond it."
    RANGE_UNKNOWN = "range-unknown", "The selector does not record which shapes it was trained on."
    REPLAYED_KERNELS = "replayed-kernels", "Nsight Compute runs kernels singly, so their sum is not a latency."
    ROWS_MISSING = "rows-missing", "A TVM table's rows do not add up to its own sum."
    SEVERAL_RUNS = "several-runs", "A profile holds several runs; the message says which are shown."
    SHAPES_LEFT_OUT = "shapes-left-out", "Shapes that are impossible, or lack a library's result, were left out."
    SHAPES_VARY = "shapes-vary", "Shapes differ between a trace's calls, whose times are averaged."
    SKIPPED_FILE = "skipped-file", "A report skipped a file that is a duplicate or holds no results."
    SMT = "smt", "Cores run several threads, so other processes can slow ours unseen."
    SPLIT_GRAPH = "split-graph", "Part of the graph ran on another device."
    THREADS_CHANGED = "threads-changed", "The engine used another thread count than was asked for."
    THROTTLED = "throttled", "The CPU quota held the case back; use fewer `--threads`."
    TOO_LARGE = "too-large", "A sweep skipped a shape that is too large to run here."
    TORCH_VERSION = "torch-version", "One PyTorch release wrote the converted file, and another runs it."
    TURBO = "turbo", "Turbo is on, so the clock falls as the chip warms."
    UNCALIBRATED = "uncalibrated", "int8 had no `--calibration` samples, so only its timing means anything."
    UNFINISHED = "unfinished", "The selector was trained on an unfinished sweep."
    UNKNOWN_HEAD = "unknown-head", "The outputs fit no known head, so nothing was detected; give `--head`."
    UNLIKE_INPUTS = "unlike-inputs", "The two sides of a comparison have different input shapes."
    UNLIKE_MODELS = "unlike-models", "Two models have too little in common for a difference by layer."
    UNMATCHED_RELAY_LOG = "unmatched-relay-log", "A Relay log matches no report given, and is shown alone."
    UNPAIRED_MODELS = "unpaired-models", "Models that are in only one of two folders were not compared."
    UNREAD_COLUMN = "unread-column", "A table has a column of times whose name is not recognised."
    UNREADABLE_IMAGES = "unreadable-images", "`eval` left out images that it could not read."
    UNTUNED = "untuned", "TVM compiled without tuning; a tuned build can be many times faster."
    VERSION_MISMATCH = "version-mismatch", "A fleet's machines have different versions of Dask or of an engine."
    VIRTUAL_MACHINE = "virtual-machine", "Other guests on the host can shift times, and ratios less so."
    WARM_UP_DROPPED = "warm-up-dropped", "A trace's slow first inference was left out."
    # fmt: on
