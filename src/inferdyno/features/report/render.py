"""Charts as image files."""

import re
import textwrap
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import vl_convert

from inferdyno.render.charts.style import (
    VEGA_LITE,
    Chart,
    Spec,
    at_width,
    labels_width,
    legend_width,
    theme,
)
from inferdyno.render.wording import printable_in_xml
from inferdyno.render.writing import write_whole

ImageFormat = Literal["png", "pdf", "svg"]

OFFLINE: dict[str, Any] = {"vl_version": VEGA_LITE, "allowed_base_urls": []}

_PANEL_WIDTH = 480
_PANELS_A_FILE = 8
_PIXELS_A_LETTER = 5.3


class Figure(NamedTuple):
    """The charts of one file name, and the labels and commits that they are of."""

    name: str
    charts: list[Chart]
    foot: str = ""


def write_images(
    figures: Iterable[Figure], folder: Path, image_format: ImageFormat
) -> Iterator[Path]:
    """A file for each name that has charts, or several for many. Yields each once it is written."""
    taken: set[str] = set()
    for name, charts, foot in figures:
        for start in range(0, len(charts), _PANELS_A_FILE):
            path = folder / f"{file_stem(name, taken)}.{image_format}"
            write_whole(path, _image(charts[start : start + _PANELS_A_FILE], image_format, foot))
            yield path


def file_stem(name: str, taken: set[str]) -> str:
    """A name from a user's file can neither leave the folder nor overwrite another chart."""
    stem = base = re.sub(r"[^\w-]", "_", name)[:60]
    number = 1
    while stem.casefold() in taken:
        number += 1
        stem = f"{base}_{number}"
    taken.add(stem.casefold())
    return stem


def _image(charts: Sequence[Chart], image_format: ImageFormat, caption: str) -> str | bytes:
    config = theme(dark=False)
    widest = max(legend_width(chart.spec, _PIXELS_A_LETTER + 0.5) for chart in charts)
    config["legend"]["columns"] = max(1, _PANEL_WIDTH // widest)
    config["legend"]["labelLimit"] = _PANEL_WIDTH
    own = dict.fromkeys(("color", "fill", "stroke", "shape", "strokeDash"), "independent")
    footer = {
        "text": textwrap.wrap(caption, int(_PANEL_WIDTH / _PIXELS_A_LETTER)), "orient": "bottom",
        "fontSize": 11, "fontWeight": "normal", "color": config["title"]["subtitleColor"],
    }  # fmt: skip
    spec = printable(
        {
            **({"title": footer} if caption else {}),
            "concat": _panels(charts),
            "columns": 2,
            "spacing": 36,
            "padding": 18,
            "resolve": {"scale": own},
            "config": config,
        }
    )
    if image_format == "png":
        return vl_convert.vegalite_to_png(spec, scale=2, **OFFLINE)
    if image_format == "pdf":
        return vl_convert.vegalite_to_pdf(spec, **OFFLINE)
    return vl_convert.vegalite_to_svg(spec, **OFFLINE)


def _panels(charts: Sequence[Chart]) -> list[Spec]:
    labels = min(max(labels_width(chart.spec) for chart in charts), 2 * _PANEL_WIDTH)
    width = max(_PANEL_WIDTH, labels, *(chart.min_width for chart in charts))
    notes = [textwrap.wrap(chart.note, int(width / _PIXELS_A_LETTER)) for chart in charts]
    # Notes of equal height keep the titles of neighbouring panels level.
    lines = max(map(len, notes))
    return [
        {
            **at_width(chart.spec, width),
            "title": {
                "text": textwrap.wrap(chart.title, width // 8),
                "subtitle": note + [" "] * (lines - len(note)),
                "frame": "group",
            },
        }
        for chart, note in zip(charts, notes, strict=True)
    ]


def printable(value: Any) -> Any:
    """Every format is drawn by way of SVG, which cannot hold control characters."""
    if isinstance(value, dict):
        return {key: printable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [printable(item) for item in value]
    return printable_in_xml(value) if isinstance(value, str) else value
