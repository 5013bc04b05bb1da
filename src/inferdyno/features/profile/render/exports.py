"""A profile as TVM's table and CSV, with our columns after theirs, and as a trace for Perfetto."""

import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from inferdyno.render.writing import write_csv, write_whole
from inferdyno.spec.operator_csv import guard_text
from inferdyno.spec.profiles import EXPORT_FORMAT, KernelTime, Profile
from inferdyno.spec.results import Run

TABLE, CSV, TRACE = "profile_table.txt", "profile.csv", "trace.json"

_TABLE_COLUMNS = ("Name", "Duration (us)", "Percent", "Argument Shapes", "Device", "Count")
_CSV_COLUMNS = ("Percent", "Argument Shapes", "Duration (us)", "Name", "Count", "Device")
_OUR_COLUMNS = ("Order", "Operator", "Precision", "FLOPs", "Added")
_TVM_DEVICE = re.compile(r"(cpu|cuda|gpu|opencl|vulkan|metal|rocm|hexagon|webgpu)(?::(\d+))?")


def profile_folders(run: Run) -> list[Path]:
    """Where each profile's files go: the run folder, or with several a subfolder for each."""
    root = Path(run.run_dir or ".")
    if len(run.profiles) == 1:
        return [root]
    slugs = (re.sub(r"[^A-Za-z0-9]+", "-", p.name).strip("-")[:60] for p in run.profiles)
    return [root / "profiles" / f"{n}-{slug}".rstrip("-") for n, slug in enumerate(slugs, 1)]


def write_profile_files(run: Run) -> None:
    """Of each profile that has kernels, and did not fail. A trace needs times too."""
    if run.run_dir is None:
        return
    for profile, folder in zip(run.profiles, profile_folders(run), strict=True):
        if profile.status != "ok" or not profile.kernels:
            continue
        rows = [_row(order, kernel) for order, kernel in enumerate(profile.kernels, 1)]
        counters = [
            *dict.fromkeys(key for row in rows for key in row if key.startswith("counter:"))
        ]
        write_whole(folder / TABLE, _table(profile, rows, counters))
        about = _about(profile)
        columns = [*_CSV_COLUMNS, *_OUR_COLUMNS, "GFLOPS", "Nodes", *about, *counters]
        cells = ([{**row, **about}.get(column) for column in columns] for row in rows)
        write_csv(folder / CSV, columns, cells)
        if profile.total_ms is not None:
            write_whole(folder / TRACE, _trace(profile, rows))


def _one_line(text: str) -> str:
    """Two spaces would end a table's cell."""
    return " ".join("".join(c if c.isprintable() else " " for c in text).split())


def _about(profile: Profile) -> dict[str, str]:
    return {
        "Source": _one_line(profile.source),
        "Per": profile.per,
        "Estimated": "yes" if profile.estimated else "no",
        "inferdyno format": str(EXPORT_FORMAT),
    }


def _device(kernel: KernelTime) -> str | None:
    if found := _TVM_DEVICE.fullmatch(kernel.device or ""):
        return f"{found[1]}{found[2] or 0}"
    return kernel.device


def _row(order: int, kernel: KernelTime) -> dict[str, Any]:
    row = {
        "Name": _one_line(kernel.name) or "unnamed",
        "Duration (us)": None if kernel.ms is None else round(kernel.ms * 1e3, 6),
        "Percent": None if kernel.share is None else round(kernel.share * 100, 4),
        "Argument Shapes": kernel.shapes,
        "Device": _device(kernel),
        "Count": kernel.count,
        "Order": order,
        "Operator": kernel.op,
        "Precision": kernel.precision,
        "FLOPs": kernel.flops,
        "GFLOPS": kernel.gflops and round(kernel.gflops, 3),
        "Added": "yes" if kernel.added else None,
        "Nodes": json.dumps(kernel.nodes) if kernel.nodes else None,
        **{f"counter:{_one_line(key)}".strip(): value for key, value in kernel.counters.items()},
    }
    cells = {key: _one_line(v) if isinstance(v, str) else v for key, v in row.items()}
    cells["Nodes"] = row["Nodes"]
    return {key: value for key, value in cells.items() if value not in (None, "")}


def _table(profile: Profile, rows: list[dict[str, Any]], counters: list[str]) -> str:
    """Slowest first. Counters are left to the CSV where there are times to show."""
    timed = profile.total_ms is not None
    columns = [*_TABLE_COLUMNS, *(c for c in _OUR_COLUMNS if any(c in row for row in rows))]
    columns += [] if timed else counters
    total_us = None if profile.total_ms is None else profile.total_ms * 1e3
    calls = sum(kernel.count or 0 for kernel in profile.kernels)
    footer = {"Duration (us)": total_us, "Percent": 100.0 if total_us else None}
    whole_us = total_us and total_us + max(profile.unaccounted_ms or 0, 0) * 1e3
    lines = [
        {column: column for column in columns},
        *sorted(rows, key=lambda row: -row.get("Duration (us)", 0)),
        {"Name": "Sum", **footer, "Count": calls or None},
        {"Name": "Total", "Duration (us)": whole_us},
    ]
    grid = [[_text(column, line.get(column)) for column in columns] for line in lines]
    widths = [max(map(len, cells)) for cells in zip(*grid, strict=True)]
    body = [_aligned(cells, widths) for cells in grid]
    body.insert(-2, "-" * 10)
    settings = [f"{key}: {value}" for key, value in _about(profile).items()]
    return "\n".join([*body, "", "Configuration", "-" * 13, *settings, ""])


def _text(column: str, value: Any) -> str:
    if isinstance(value, float) and column in ("Duration (us)", "Percent"):
        return f"{value:.2f}"
    return "" if value is None else guard_text(value) if isinstance(value, str) else str(value)


def _aligned(cells: list[str], widths: Iterable[int]) -> str:
    first, *rest = zip(cells, widths, strict=True)
    return "  ".join([first[0].ljust(first[1]), *(c.rjust(width) for c, width in rest)]).rstrip()


def _trace(profile: Profile, rows: list[dict[str, Any]]) -> str:
    """The kernels end to end, with a track for each device. Gaps between them are not known."""
    tracks = {name: n for n, name in enumerate(dict.fromkeys(k.device for k in profile.kernels), 1)}
    label = {"name": profile.name, **_about(profile)}
    events: list[dict[str, Any]] = [{"ph": "M", "pid": 1, "name": "process_name", "args": label}]
    events += [
        {"ph": "M", "pid": 1, "tid": track, "name": "thread_name", "args": {"name": name or "all"}}
        for name, track in tracks.items()
    ]
    start_ns = 0
    for kernel, row in zip(profile.kernels, rows, strict=True):
        # Perfetto keeps whole nanoseconds, and drops a slice that overlaps the next by one.
        length_ns = int((kernel.ms or 0) * 1e6)
        place = {"pid": 1, "tid": tracks[kernel.device], "ts": start_ns / 1e3}
        timing = {"ph": "X", "cat": "inferdyno", **place, "dur": length_ns / 1e3}
        events.append({"name": row["Name"], **timing, "args": row})
        start_ns += length_ns + 1
    lines = ",\n".join(json.dumps(event) for event in events)
    return f'{{"displayTimeUnit": "ns", "traceEvents": [\n{lines}\n]}}\n'
