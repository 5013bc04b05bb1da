"""Figures and tables for a paper."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import vl_convert

from inferdyno.features.eval.render.table import accuracy_table
from inferdyno.features.eval.render.table_detectors import detector_tables
from inferdyno.features.eval.render.wording import scored
from inferdyno.features.ops.render.latex import sweep_tables
from inferdyno.features.report.render import OFFLINE, Figure, ImageFormat, file_stem, printable
from inferdyno.features.run.render_latex import ranking_tables
from inferdyno.render.charts.style import Chart, labels_width, legend_width, theme
from inferdyno.render.latex import Tabular, latex_table, latex_text
from inferdyno.render.rankings import run_name
from inferdyno.render.writing import write_whole
from inferdyno.spec.results import Run

_COLUMN_INCHES, _TWO_COLUMNS_INCHES = 3.3, 6.9
_PIXELS_AN_INCH = 96
"""At which the charts' smallest type, of 11 pixels, is just over 8 points."""
_PNG_DOTS_AN_INCH = 300
_FITS_A_COLUMN_PX = 400
_MARGINS_PX = 30
_LETTER_PX = 5.4
_LINES_HEIGHT_PX = 180
_WORD = re.compile(r"[^\W_]+")


def write_figures(
    figures: Iterable[Figure], folder: Path, image_format: ImageFormat
) -> Iterator[Path]:
    """A file for each chart, then `figures.tex`, whose captions are their titles and notes."""
    taken: set[str] = set()
    floats = []
    for name, charts, _ in figures:
        for chart in charts:
            path = folder / f"{file_stem(_stem(name, chart, len(charts)), taken)}.{image_format}"
            write_whole(path, _image(chart, image_format))
            floats.append(_float(chart, path.stem))
            yield path
    if floats:
        write_whole(folder / "figures.tex", "% Needs \\usepackage{graphicx}.\n" + "\n".join(floats))
        yield folder / "figures.tex"


def write_tables(runs: Sequence[Run], folder: Path, rename: Callable[[str], str]) -> Iterator[Path]:
    """A file for each table, numbered from the oldest run. Its first line names the run."""
    taken: set[str] = set()
    for run in reversed(runs):
        for name, table in _tables(run):
            path = folder / f"{file_stem(f'table_{name}', taken)}.tex"
            source = latex_text(rename(run_name(run)))
            write_whole(path, f"% {source}\n{latex_table(table, rename)}")
            yield path


def _tables(run: Run) -> Iterator[tuple[str, Tabular]]:
    yield from (("run", table) for table in ranking_tables(run))
    yield from ((f"ops_{operator}", table) for operator, table in sweep_tables(run))
    if run.command == "eval" and run.finished and scored(run.results):
        yield "eval", accuracy_table(run)
    yield from (("eval", table) for table in detector_tables(run))


def _stem(name: str, chart: Chart, charts: int) -> str:
    """One of several adds the words of its title that the name lacks."""
    own = _WORD.findall(chart.title.partition(" (")[0].lower()) if charts > 1 else []
    known = {*_WORD.findall(name.lower()), "against"}
    return "_".join((name, *(word for word in own if word not in known)))


def _is_wide(chart: Chart) -> bool:
    names_px = max(labels_width(chart.spec), legend_width(chart.spec, _LETTER_PX))
    is_cut = names_px > _COLUMN_INCHES * _PIXELS_AN_INCH - _MARGINS_PX
    return is_cut or chart.min_width > _FITS_A_COLUMN_PX


def _float(chart: Chart, stem: str) -> str:
    kind = "figure*" if _is_wide(chart) else "figure"
    lines = (
        rf"\begin{{{kind}}}",
        rf"\includegraphics[width=\linewidth]{{{stem}}}",
        rf"\caption{{{latex_text(f'{chart.title}. {chart.note}')}}}",
        rf"\end{{{kind}}}",
    )
    return "\n".join(lines) + "\n"


def _image(chart: Chart, image_format: ImageFormat) -> str | bytes:
    inches = _TWO_COLUMNS_INCHES if _is_wide(chart) else _COLUMN_INCHES
    width = max(round(inches * _PIXELS_AN_INCH), chart.min_width)
    config = theme(dark=False)
    config["axis"] |= {"labelColor": "#000000", "titleColor": "#000000"}
    config["legend"] |= {"labelFontSize": 11, "labelLimit": width - 80}
    config["legend"]["columns"] = max(1, (width - 50) // legend_width(chart.spec, _LETTER_PX))
    size = {"width": width, "padding": 3, "autosize": {"type": "fit-x", "contains": "padding"}}
    if "any_height" in chart.spec.get("usermeta", ()):
        size["height"] = _LINES_HEIGHT_PX
    svg = vl_convert.vegalite_to_svg(printable({**chart.spec, **size, "config": config}), **OFFLINE)
    if image_format == "png":
        return vl_convert.svg_to_png(_resized(svg, inches * 72, ""), ppi=_PNG_DOTS_AN_INCH)
    if image_format == "pdf":
        return vl_convert.svg_to_pdf(_resized(svg, inches * 72, ""))
    return _resized(svg, inches, "in")


def _resized(svg: str, width: float, unit: str) -> str:
    """The converter takes a bare unit for a point."""

    def size(match: re.Match[str]) -> str:
        height = width * float(match[2]) / float(match[1])
        return f'width="{width:g}{unit}" height="{height:g}{unit}"'

    return re.sub(r'width="([\d.]+)" height="([\d.]+)"', size, svg, count=1)
