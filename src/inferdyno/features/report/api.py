"""`inferdyno report`: charts, statistics and one page, from any mix of runs and CSV files."""

from __future__ import annotations

import glob
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, get_args

from inferdyno.features.ops.render.files import write_statistics
from inferdyno.features.ops.render.points import sweep_points
from inferdyno.features.report.names import Names
from inferdyno.features.report.render import Figure, ImageFormat, write_images
from inferdyno.features.report.render_paper import write_figures, write_tables
from inferdyno.measuring.archives import is_archive
from inferdyno.measuring.flags import require_choice, unused_argument
from inferdyno.measuring.options import AnyPath
from inferdyno.measuring.registry import IMAGE_ORDER, features
from inferdyno.measuring.stored import read_fleet, read_run
from inferdyno.measuring.summary import answered, answered_together, write_page
from inferdyno.reading.folders import children
from inferdyno.reading.operator_csv import NotResultsError, read_operator_csv
from inferdyno.render.cases import operator_results
from inferdyno.render.origins import origins_text, run_origin
from inferdyno.render.page import newest_first
from inferdyno.render.rankings import attributed, run_name
from inferdyno.spec.codes import Code
from inferdyno.spec.errors import UsageError
from inferdyno.spec.results import PAGE, Run
from inferdyno.spec.target import Notice
from inferdyno.store.fleet import is_fleet_folder
from inferdyno.store.journal import is_run_folder

Style = Literal["screen", "paper"]


@dataclass(frozen=True)
class Report:
    """What `report` read and wrote."""

    runs: tuple[Run, ...]
    files: tuple[str, ...]
    warnings: tuple[Notice, ...]
    """Each file or row that was left out, and why."""
    answer: tuple[str, ...] = ()
    """The sentences that the page opens with."""


def _read(path: Path) -> list[Run]:
    if is_fleet_folder(path):
        return read_fleet(path.absolute())
    is_run = path.is_dir() or is_archive(path)
    return [read_run(path) if is_run else answered(read_operator_csv(path))]


def _within(path: Path) -> Iterator[Path]:
    """A run folder or a file stands for itself; any other folder for the runs and CSVs in it."""
    if not path.is_dir() or is_run_folder(path) or is_fleet_folder(path):
        yield path
        return
    for child in children(path):
        if child.is_dir():
            yield from (inner for inner in _within(child) if inner.is_dir())
        elif child.suffix.lower() == ".csv" or is_archive(child):
            yield child


def _matches(source: str) -> list[str]:
    """`*.csv` also matches `A.CSV`."""
    if os.path.exists(source):
        return [source]
    pattern = re.sub(r"\.csv\Z", ".[cC][sS][vV]", os.path.expanduser(source), flags=re.IGNORECASE)
    return sorted(glob.glob(pattern, recursive=True))


def _paths(sources: Sequence[AnyPath]) -> list[Path]:
    found: dict[Path, Path] = {}
    for source in map(str, sources):
        paths = [path for match in _matches(source) for path in _within(Path(match))]
        if not paths:
            raise UsageError(
                f"No run folder or CSV file matches '{source}'. Name one, or measure first."
            )
        found |= {path.resolve(): path for path in paths}
    return list(found.values())


def _given(run: Run) -> list[tuple[Path, Run]]:
    """As it is, but a fleet's machines are told apart."""
    if run.estimate_s is not None:
        raise UsageError("A dry run has no results to report. Run it without dry_run.")
    path = Path(run.run_dir or f"<Run {id(run)}>")
    return [(path, one) for one in (_read(path) if is_fleet_folder(path) else [run])]


def _without_copies(read: Sequence[tuple[Path, Run]], notes: list[Notice]) -> list[Run]:
    """A CSV or an archive beside its own run folder would count every point twice."""
    folders = {
        (run.results[0].system, run.started) for path, run in read if path.is_dir() and run.results
    }
    runs, seen = [], set()
    for path, run in read:
        if not path.is_dir() and {(row.system, row.timestamp) for row in run.results} <= folders:
            notes.append(
                Notice(Code.SKIPPED_FILE, f"Skipped {path}: its run folder is also given.")
            )
        elif (place := Path(run.run_dir or path).resolve()) not in seen:
            seen.add(place)  # A machine's folder may be given beside its fleet's.
            runs.append(run)
    return runs


def _figures(runs: Sequence[Run], names: Names) -> Iterator[Figure]:
    """A foot is of the runs that its feature draws."""
    is_mixed = len(set(map(run_origin, runs))) > 1
    for draw in (feature.figures for feature in features(IMAGE_ORDER) if feature.figures):
        own = [run for run in runs if not is_mixed or any(charts for _, charts in draw([run]))]
        origins, lead = origins_text(own), "From" if all(map(run_origin, own)) else "In part from"
        for name, charts in draw(runs):
            yield Figure(name, list(map(names.chart, charts)), origins and f"{lead}: {origins}")


def write_report(
    runs: Sequence[Run],
    folder: Path,
    *,
    image_format: ImageFormat,
    answers: Sequence[Run] = (),
    style: Style = "screen",
    names: Names | None = None,
) -> list[Path]:
    """Writes into `folder` and returns the files, the page last."""
    runs, names = newest_first(runs), names or Names({})
    drawn = names.without_hosts(runs) if style == "paper" else runs
    figures = list(_figures(drawn, names))
    points = sweep_points(operator_results(runs))
    written = write_statistics(points, folder) if points else []
    if style == "paper":
        written += write_figures(figures, folder, image_format)
        written += write_tables(drawn, folder, names.text)
    else:
        written += write_images(figures, folder, image_format)
    write_page(runs, folder / PAGE, answers)
    return [*written, folder / PAGE]


def report(
    *sources: AnyPath | Run,
    output_dir: AnyPath = "visualizations",
    format: ImageFormat = "png",
    style: Style = "screen",
    name: Mapping[str, str] | None = None,
) -> Report:
    """Merge Runs, run folders, archives and operator CSVs.

    A path may be a pattern. The default is `*.csv`. The `paper` style writes a bare figure for each
    chart, and LaTeX tables. `name` maps the names of models, engines or machines to those that
    figures and LaTeX tables show.
    """
    require_choice("style", style, get_args(Style))
    require_choice("format", format, get_args(ImageFormat))
    names = Names(name or {})
    read = [pair for source in sources if isinstance(source, Run) for pair in _given(source)]
    named = [source for source in sources if not isinstance(source, Run)]
    notes = []
    for path in _paths(named if sources else ["*.csv"]):
        try:
            read += [(path, run) for run in _read(path)]
        except NotResultsError as error:
            notes.append(Notice(Code.SKIPPED_FILE, f"Skipped: {error}"))
    runs = _without_copies(read, notes)
    if not runs:
        raise UsageError(f"There are no results to report. {notes[0].message}")
    notes += [warning for run in runs if run.command is None for warning in run.warnings]
    answers = answered_together(runs)
    files = write_report(
        runs, Path(output_dir), image_format=format, answers=answers, style=style, names=names
    )
    notes += [unused_argument("name", f"no figure or table shows '{old}'") for old in names.unused]
    return Report(tuple(runs), tuple(map(str, files)), tuple(notes), attributed(answers, run_name))
