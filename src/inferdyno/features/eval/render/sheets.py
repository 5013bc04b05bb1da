"""The rows of an evaluation's workbooks and per-sample CSV. Inherited columns come first."""

import shlex
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from inferdyno.features.eval.render.spreadsheet import Sheet, sheet_names
from inferdyno.features.eval.render.wording import RANDOM_WEIGHTS, preprocessing_text, scored
from inferdyno.render.cases import precision_text, target_labels
from inferdyno.spec.results import Result, Run

WORKBOOK_FORMAT = 1
SAMPLE_COLUMNS = (
    "rel_path", "correct_label", "pred_top1", "top1_correct", "top5_preds", "latency_ms_median",
    "throughput_samples_per_sec", "host_peak_delta_mib", "host_mean_delta_mib",
    "dev_peak_delta_mib", "dev_mean_delta_mib", "energy_j_per_sample", "energy_host_j_per_sample",
    "energy_gpu_j_per_sample", "energy_dram_j_per_sample", "energy_per_gflop",
)  # fmt: skip
_OF_LABELS: tuple[str, ...] = ("correct_label", "top1_correct")
_OF_CLASSES = ("pred_top1", "top5_preds")
_AGREEMENT = ("figure", "same_top", "kl", "cosine", "same_neighbour", "paired_with")
_PERCENTILES = (50, 90, 95, 99)
_STATISTICS = ("mean", "median", "std", "min", "max", *(f"p{p}" for p in _PERCENTILES))
_BOUNDS = ("top1_low", "top1_high", "top5_low", "top5_high")
_CHANGE = ("change", "change_low", "change_high")
_STATICS = ("model_name", "model_file_mb", "param_bytes_mb")
_OWN_SHEETS = ("RunInfo", "PowerEnv", "ModelStatics", "Summary")
_ENERGY_NOTE = (
    "Energy is the mean for one call over a window of repeated calls, since no sensor resolves a "
    "single one. It is the same on every row, and empty where it was not measured."
)


def sample_columns(results: Sequence[Result]) -> list[str]:
    """Those that mean something for these results. Agreement takes the place of labels."""
    tables = [result.samples for result in results if result.samples]
    if all(table.labels is not None for table in tables):
        return list(SAMPLE_COLUMNS)
    unused = () if any(table.labels is not None for table in tables) else _OF_LABELS
    unused += () if any((table.top >= 0).any() for table in tables) else _OF_CLASSES
    agreement = dict.fromkeys(name for table in tables for name in table.agreement)
    return [*(name for name in SAMPLE_COLUMNS if name not in unused), *agreement]


def _agreement(values: Any, row: int) -> float | None:
    value = float(values[row])
    return None if np.isnan(value) else int(value) if value.is_integer() else round(value, 7)


def sample_rows(result: Result, columns: Sequence[str]) -> Iterator[list[Any]]:
    """Memory is what a sample took beyond the loaded model's."""
    table, energy = result.samples, result.energy
    if table is None:
        return
    host, device = result.memory_mib.loaded or np.nan, table.device_loaded_mib or np.nan
    memory = (
        table.host_peak_mib - host,
        table.host_mean_mib - host,
        table.device_peak_mib - device,
        table.device_mean_mib - device,
    )
    joules = [getattr(energy, f"{part}_j", None) for part in ("host", "gpu", "dram", "per_gflop")]
    for row, file in enumerate(table.files):
        top, ms = [n for n in table.top[row].tolist() if n >= 0], float(table.latency_ms[row])
        label = None if table.labels is None else int(table.labels[row])
        right = None if label is None else int(top[:1] == [label])
        values = (
            *(str(file), label, top[0] if top else None, right, str(top)),
            *(ms, round(1000 / ms, 3), *(round(float(mib[row]), 2) for mib in memory)),
            *(result.energy_j, *joules),
        )
        cells = dict(zip(SAMPLE_COLUMNS, values, strict=True))
        cells |= {name: _agreement(own, row) for name, own in table.agreement.items()}
        yield [cells.get(name) for name in columns]


def _statistics(values: Any, result: Result) -> list[float | None]:
    """A percentile that the sample cannot support is left out here as everywhere."""
    if values is None:
        return [None] * len(_STATISTICS)
    spread = values.std(ddof=1) if len(values) > 1 else np.nan
    plain = (values.mean(), np.median(values), spread, values.min(), values.max())
    supported = [p for p in _PERCENTILES if getattr(result.latency_ms, f"p{p}") is not None]
    tails = [float(np.percentile(values, p)) if p in supported else None for p in _PERCENTILES]
    return [*map(float, plain), *tails]


def _megabytes(size_bytes: int | None) -> float | None:
    return size_bytes and round(size_bytes / 2**20, 3)


def _summary(name: str, result: Result) -> dict[str, Any]:
    accuracy, memory, table = result.accuracy, result.memory_mib, result.samples
    times = table.latency_ms if table and result.status == "ok" else None
    latency = result.latency_ms if result.status == "ok" else None
    rates = None if times is None else 1000 / times
    return {
        "model_name": name,
        "top1_acc": accuracy and accuracy.top1,
        "top5_acc": accuracy and accuracy.top5,
        "samples": accuracy and accuracy.samples,
        "model_file_mb": _megabytes(result.file_bytes),
        "param_bytes_mb": _megabytes(result.weight_bytes),
        **{f"lat_{s}_ms": v for s, v in zip(_STATISTICS, _statistics(times, result), strict=True)},
        **{f"thr_{s}_sps": v for s, v in zip(_STATISTICS, _statistics(rates, result), strict=True)},
        "baseline_idle_host_mib": memory.idle,
        "baseline_idle_dev_mib": None,
        "baseline_postload_host_mib": memory.loaded,
        "baseline_postload_dev_mib": table and table.device_loaded_mib,
        "host_global_peak_mib": memory.peak,
        "dev_global_peak_mib": memory.device_peak,
        "energy_mean_j_per_sample": result.energy_j,
        "energy_mean_j_per_gflop": result.energy and result.energy.per_gflop_j,
        "gpu_power_mean_w_median": result.energy and result.energy.gpu_power_w,
        "status": result.status,
        "device": result.actual.device or result.requested.device,
        "precision": precision_text(result),
        "threads": result.actual.threads,
        **{f"lat_{key}_ms": getattr(latency, key, None) for key in ("typical", "low", "high")},
        **{key: getattr(accuracy, key, None) for key in (*_BOUNDS, *_CHANGE)},
        "unreadable": accuracy and len(accuracy.unreadable),
        "warnings": " ".join(notice.message for notice in result.warnings),
        **{key: getattr(accuracy, key, None) for key in _AGREEMENT},
        "weights": RANDOM_WEIGHTS if accuracy and accuracy.random_weights else None,
    }


def _run_info(run: Run, results: Sequence[Result]) -> list[Sequence[Any]]:
    machine = vars(run.machine) if run.machine else {}
    steps = {r.model: a.preprocessing for r, a in scored(results) if a.preprocessing}
    untrained = dict.fromkeys(r.model for r, a in scored(results) if a.random_weights)
    return [
        ("key", "value"),
        ("workbook_format", WORKBOOK_FORMAT),
        ("started", run.started),
        ("command", shlex.join(run.repeat)),
        ("seed", run.seed),
        ("batch_size", 1),
        *sorted({("engine", f"{r.engine} {r.engine_version} in {r.env}") for r in results}),
        *((key, " ".join(v) if isinstance(v, tuple) else v) for key, v in machine.items()),
        *((f"preprocessing of {model}", preprocessing_text(s)) for model, s in steps.items()),
        *((f"weights of {model}", RANDOM_WEIGHTS) for model in untrained),
    ]


def _power(run: Run, results: Sequence[Result]) -> list[Sequence[Any]]:
    notices = (*run.warnings, *(notice for result in results for notice in result.warnings))
    return [
        ("key", "value"),
        ("governor", run.machine and run.machine.governor),
        ("energy", _ENERGY_NOTE),
        *sorted({(n.code, n.message) for n in notices if n.code.startswith("energy")}),
    ]


def _model_sheet(result: Result) -> Iterator[Sequence[Any]]:
    if result.samples is None:
        yield from (("Status", "Error", "Model"), (result.status, result.reason, result.model))
    else:
        yield (columns := sample_columns([result]))
        yield from sample_rows(result, columns)


def engine_sheets(run: Run, results: Sequence[Result]) -> list[Sheet]:
    """One engine's workbook. A model on several of its targets has a sheet for each."""
    words = [label.replace(",", "").split()[1:] for label in target_labels(results)]
    shared = set.intersection(*map(set, words))
    targets = [" ".join(word for word in own if word not in shared) for own in words]
    several = len({result.model for result in results}) < len(results)
    titles = [
        f"{r.model} {t}" if several else r.model for r, t in zip(results, targets, strict=True)
    ]
    summaries = [_summary(*pair) for pair in zip(titles, results, strict=True)]
    return [
        ("RunInfo", _run_info(run, results)),
        *zip(sheet_names(titles, _OWN_SHEETS), map(_model_sheet, results), strict=True),
        ("PowerEnv", _power(run, results)),
        ("ModelStatics", [_STATICS, *([row[key] for key in _STATICS] for row in summaries)]),
        ("Summary", [list(summaries[0]), *(list(row.values()) for row in summaries)]),
    ]
