"""Everything that `inferdyno report` writes: charts as images, statistics, and the page."""

import re
import textwrap
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

import vl_convert

from inferdyno.features.conv.render import section as convolutions
from inferdyno.features.energy import render_page as energy
from inferdyno.features.eval.render import section as accuracy
from inferdyno.features.fleet import render_page as fleet_section
from inferdyno.features.ops.render.overview import heatmap_charts, overall_charts, system_charts
from inferdyno.features.ops.render.points import Point, operator_results, sweep_points
from inferdyno.features.ops.render.roofline import roofline_charts
from inferdyno.features.ops.render.scaling import scaling_charts
from inferdyno.features.ops.render.statistics_files import write_statistics
from inferdyno.features.pipeline.render import section as pipelines
from inferdyno.features.profile.render import section as profiles
from inferdyno.features.tune import render_page as search
from inferdyno.render.cases import grouped
from inferdyno.render.charts.models import change_charts, latency_chart
from inferdyno.render.charts.style import VEGA_LITE, Chart, Key, Spec, theme
from inferdyno.render.load import section as load
from inferdyno.render.page import newest_first, write_page
from inferdyno.render.rankings import rankings
from inferdyno.render.wording import printable_in_xml
from inferdyno.render.writing import write_whole
from inferdyno.spec.results import Run

ImageFormat = Literal["png", "pdf", "svg"]

_PANEL_WIDTH = 480
_PANELS_A_FILE = 6
_PIXELS_A_LETTER = 5.3


def write_report(
    runs: Sequence[Run], folder: Path, *, image_format: ImageFormat, cache: Path | None = None
) -> list[Path]:
    """Writes into `folder` and returns the files, the page last. `cache` is as for `write_page`."""
    runs = newest_first(runs)
    points = sweep_points(operator_results(runs))
    written = write_statistics(points, folder) if points else []
    taken: set[str] = set()
    for name, charts in _figures(runs, points):
        for start in range(0, len(charts), _PANELS_A_FILE):
            written.append(folder / f"{_file_stem(name, taken)}.{image_format}")
            write_whole(written[-1], _image(charts[start : start + _PANELS_A_FILE], image_format))
    written.append(folder / "report.html")
    write_page(runs, written[-1], cache=cache)
    return written


def _figures(runs: Sequence[Run], points: Sequence[Point]) -> Iterator[tuple[str, list[Chart]]]:
    key = Key({point.series: point.result.engine for point in points})
    for operator, members in grouped(points, lambda point: point.operator).items():
        yield f"scaling_{operator}", scaling_charts(operator, members, key)
    yield "engine_comparison_overall", overall_charts(points, key)
    yield "operator_heatmap", heatmap_charts(points)
    yield "system_comparison", system_charts(fleet_section.whole_sweeps(runs, points), key)
    yield "roofline", roofline_charts(runs, points, key)
    yield "model_latency", [latency_chart(ranking) for ranking in rankings(runs)]
    changes = (change_charts(run, named=len(runs) > 1) for run in runs)
    yield "latency_change", [chart for charts in changes for chart in charts]
    for topic in (fleet_section, search, load, accuracy, pipelines, profiles, convolutions, energy):
        yield from topic.figures(runs)


def _file_stem(name: str, taken: set[str]) -> str:
    """A name from a user's file can neither leave the folder nor overwrite another chart."""
    stem = base = re.sub(r"[^\w-]", "_", name)[:60]
    number = 1
    while stem.casefold() in taken:
        number += 1
        stem = f"{base}_{number}"
    taken.add(stem.casefold())
    return stem


def _image(charts: Sequence[Chart], image_format: ImageFormat) -> str | bytes:
    config = theme(dark=False)
    config["legend"]["columns"] = 3
    own = dict.fromkeys(("color", "fill", "stroke", "shape", "strokeDash"), "independent")
    spec = _printable(
        {
            "concat": _panels(charts),
            "columns": 2,
            "spacing": 36,
            "padding": 18,
            "resolve": {"scale": own},
            "config": config,
        }
    )
    offline: dict[str, Any] = {"vl_version": VEGA_LITE, "allowed_base_urls": []}
    if image_format == "png":
        return vl_convert.vegalite_to_png(spec, scale=2, **offline)
    if image_format == "pdf":
        return vl_convert.vegalite_to_pdf(spec, **offline)
    return vl_convert.vegalite_to_svg(spec, **offline)


def _panels(charts: Sequence[Chart]) -> list[Spec]:
    width = max(_PANEL_WIDTH, *(chart.min_width for chart in charts))
    notes = [textwrap.wrap(chart.note, int(width / _PIXELS_A_LETTER)) for chart in charts]
    # Notes of equal height keep the titles of neighbouring panels level.
    lines = max(map(len, notes))
    return [
        {
            **chart.spec,
            "width": width,
            "title": {
                "text": textwrap.wrap(chart.title, width // 8),
                "subtitle": note + [" "] * (lines - len(note)),
                "frame": "group",
            },
        }
        for chart, note in zip(charts, notes, strict=True)
    ]


def _printable(value: Any) -> Any:
    """Every format is drawn by way of SVG, which cannot hold control characters."""
    if isinstance(value, dict):
        return {key: _printable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_printable(item) for item in value]
    return printable_in_xml(value) if isinstance(value, str) else value
