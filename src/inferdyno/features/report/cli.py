"""The `report` command."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import Parameter

import inferdyno
from inferdyno.cli.flags import Json
from inferdyno.cli.output import say, show, show_json
from inferdyno.render.terminal import answer_lines
from inferdyno.spec.results import JSON_FORMAT, PAGE
from inferdyno.spec.words import count


def report(
    *sources: str,
    input: Annotated[list[str] | None, Parameter(alias="-i")] = None,
    output_dir: Annotated[Path, Parameter(alias="-o")] = Path("visualizations"),
    format: Literal["png", "pdf", "svg"] = "png",
    style: Literal["screen", "paper"] = "screen",
    name: list[str] | None = None,
    json: Json = False,
) -> None:
    """Charts, statistics and one HTML page, from any number of runs and machines.

    Parameters
    ----------
    sources
        Run folders, operator CSV files, or folders that hold them. Default: `*.csv`.
    input
        More of the same, as patterns.
    output_dir
        Where to write. Default: visualizations.
    format
        For the charts. Default: png.
    style
        `paper` gives one bare panel a file, at column width, and LaTeX tables. Default: screen.
    name
        What figures and LaTeX tables call a model, an engine or a machine, as OLD=NEW.
    """
    names = {old: new for old, _, new in (pair.partition("=") for pair in name or ())}
    given = (*sources, *(input or ()))
    made = inferdyno.report(*given, output_dir=output_dir, format=format, style=style, name=names)
    for warning in made.warnings:
        say(warning.message, "yellow")
    if json:
        show_json(
            {
                "format": JSON_FORMAT,
                "run_dir": None,
                "results": [row for run in made.runs for row in run.to_dict()["results"]],
                "files": made.files,
                "warnings": [asdict(warning) for warning in made.warnings],
                "answer": made.answer,
            }
        )
    else:
        show(answer_lines(made.answer))
    rows = count(sum(len(run.results) for run in made.runs), "result")
    say(f"Wrote {count(len(made.files), 'file')} from {rows}. Report: {output_dir / PAGE}")


COMMANDS = {"report": report}
