"""A run as a fragment of HTML: its answer, its main table and its warnings, with no script."""

from __future__ import annotations

import jinja2

from inferdyno.notebook.blocks import blocks_of
from inferdyno.render.blocks import MISSING, Column, Table
from inferdyno.render.cautions import cautions
from inferdyno.render.page import filled
from inferdyno.render.rankings import run_name
from inferdyno.spec.results import Run
from inferdyno.spec.words import count, rough_time

_MOST_ROWS = 30
# The classes keep MathJax from taking the text between two dollar signs for a formula.
_TEMPLATE = """\
{% macro show(table) %}
{% set columns = table.columns | rejectattr("hidden") | list %}
{% set rows = table.columns[0].places | length %}
<div style="overflow-x: auto"><table style="table-layout: auto">
<thead><tr>{% for column in columns %}
<th style="{{ style(column) }}">{{ column.title }}</th>{% endfor %}</tr></thead>
<tbody>{% for row in range([rows, most] | min) %}<tr>{% for column in columns %}
<td style="{{ style(column) }}">{{ cell(column, row) }}</td>{% endfor %}</tr>{% endfor %}</tbody>
</table></div>
{% if rows > most %}<p><small>The first {{ most }} of {{ rows }} rows.</small></p>{% endif %}
{% if table.note %}<p><small>{{ table.note }}</small></p>{% endif %}
{% endmacro %}
<div class="tex2jax_ignore mathjax_ignore">
{% for sentence in answer %}<p><strong>{{ sentence }}</strong></p>{% endfor %}
{% if table %}{{ show(table) }}{% endif %}
{% for table in warnings %}
<details open><summary>{{ table.title }}</summary>{{ show(table) }}</details>
{% endfor %}
<p><small>{{ source }}</small></p>
</div>"""


def _cell(column: Column, row: int) -> str:
    place = column.places[row]
    if place >= 0:
        return column.texts[place]
    return MISSING[place] if column.kind == "number" else ""


def _style(column: Column) -> str:
    side = "right" if column.kind == "number" else "left"
    return f"text-align: {side}; white-space: {'normal' if column.kind == 'prose' else 'nowrap'}"


def _answer(run: Run) -> tuple[str, ...]:
    if run.estimate_s is not None:
        return (
            f"A dry run: {count(len(run.results), 'case')}, in about {rough_time(run.estimate_s)}.",
        )
    return run.answer if run.finished else ("The run did not finish, so it has no answer.",)


def html(run: Run) -> str:
    """Every text is escaped."""
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True
    )
    return environment.from_string(_TEMPLATE).render(
        answer=_answer(run),
        table=next((block for block in blocks_of(run) if isinstance(block, Table)), None),
        warnings=filled(cautions([run]).section.blocks),
        source=" · ".join(filter(None, (run_name(run), run.run_dir))),
        most=_MOST_ROWS,
        cell=_cell,
        style=_style,
    )
