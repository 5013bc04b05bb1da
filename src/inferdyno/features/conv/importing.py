"""`inferdyno conv import`: a tree of nvprof logs, as a run folder."""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable
from pathlib import Path

from inferdyno.features.conv.readers.logs import find_logs, read_logs
from inferdyno.features.conv.render.csv_files import Kernels, write_csv_files
from inferdyno.measuring.measure import Request, record
from inferdyno.measuring.options import AnyPath, Options, check_options
from inferdyno.spec.errors import UsageError
from inferdyno.spec.plan import Progress
from inferdyno.spec.results import Run

UNKNOWN_SYSTEM = "an unnamed machine"
_ITERATIONS = 10_000


def conv_import(
    folder: AnyPath,
    *,
    system: str | None = None,
    iterations: int | None = None,
    run_dir: AnyPath | None = None,
    progress: Callable[[Progress], None] | None = None,
) -> Run:
    """Read `LIBRARY/nvprof_comp_C_HW_K_RS.txt` logs, and counter logs under `metrics/NAME/`.

    A time is that of a log's kernels, without copies, over `iterations` (default: 10,000).
    `system` names the machine that the logs are from.
    """
    settings = check_options({"run_dir": run_dir, "progress": progress}, Options)
    if iterations is not None and (type(iterations) is not int or not 0 < iterations < 2**53):
        raise UsageError(f"--iterations is {iterations!r}. Give a whole number above 0.")
    source = Path(folder).expanduser().resolve()
    logs = find_logs(source)
    settings.progress(Progress(f"Reading {len(logs)} logs"))
    events = read_logs(
        source, logs, system=system or UNKNOWN_SYSTEM, iterations=iterations or _ITERATIONS
    )
    flags = {"system": system, "iterations": iterations}
    run = record(Request("conv-import", settings, (os.fspath(folder),), flags), events)
    made = Path(run.run_dir or "")
    kernels = {n: Kernels(event.kernels, event.counted) for n, event in enumerate(events)}
    write_csv_files(run, kernels, made)
    for log in logs:
        copy = made / "logs" / log.relative_to(source)
        try:
            copy.parent.mkdir(parents=True, exist_ok=True)
            if not copy.exists():
                shutil.copyfile(log, copy)
        except PermissionError:  # Its row already says that it could not be read.
            continue
        except OSError as error:
            raise UsageError(f"Cannot copy {log} into {made}: {error.strerror}.") from error
    return run
