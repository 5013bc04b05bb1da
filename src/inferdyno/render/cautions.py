"""What went wrong in the runs. The counts under the answer are those of these tables' rows."""

from collections.abc import Sequence
from typing import NamedTuple

from inferdyno.render.blocks import Section, Table, number_column, text_column, unshown
from inferdyno.render.cases import grouped, is_dropped, subject_text, target_labels
from inferdyno.render.tables import run_column
from inferdyno.render.wording import listed
from inferdyno.spec.profiles import Profile
from inferdyno.spec.results import Result, Run
from inferdyno.spec.target import Notice
from inferdyno.spec.words import count

_CASES_NAMED = 3
_DOUBTS_QUOTED = 2


class _Case(NamedTuple):
    subject: str
    target: str

    def __str__(self) -> str:
        return " on ".join(filter(None, self))


class _Row(NamedTuple):
    run: Run
    notice: Notice
    cases: Sequence[_Case]
    is_whole_run: bool = False


class Cautions(NamedTuple):
    """The page's section on warnings, and what goes under the answer."""

    section: Section
    counts: str
    """Such as `1 case without a valid result and 3 warnings`."""
    doubts: list[str]
    """Of a lone run, the warnings that apply to all of it."""


def cautions(runs: Sequence[Run]) -> Cautions:
    """A row for each case with no valid result, and one for each warning with all its cases."""
    rows = [_rows(run) for run in runs]
    invalid = [row for own, _ in rows for row in own]
    warned = [row for _, own in rows for row in own]
    counts = (
        f"{count(len(invalid), 'case')} without a valid result" if invalid else "",
        count(len(warned), "warning") if warned else "",
    )
    doubts = [row.notice.message for row in warned if row.is_whole_run and len(runs) == 1]
    section = Section("Warnings", [_invalid_table(invalid), _warning_table(warned)])
    return Cautions(section, listed(list(filter(None, counts))), doubts[:_DOUBTS_QUOTED])


def _rows(run: Run) -> tuple[list[_Row], list[_Row]]:
    has_any = run.warnings or any(r.warnings or r.status != "ok" for r in run.results)
    results = run.results if has_any else ()
    cases = [
        (r, _Case(subject_text(r), label.replace(r.engine, r.library or r.engine, 1)))
        for r, label in zip(results, target_labels(results), strict=True)
    ]
    profiles = [(profile, _Case(profile.name, "")) for profile in run.profiles]
    failed: list[tuple[Result | Profile, _Case]] = [
        *((r, case) for r, case in cases if r.status != "ok" and not is_dropped(run, r)),
        *(
            (profile, case)
            for profile, case in profiles
            if profile.status != "ok"
            and (profile.result is None or run.results[profile.result].status == "ok")
        ),
    ]
    invalid = [
        _Row(run, Notice(one.status, one.reason or "No reason was recorded."), [case])
        for one, case in failed
    ]
    warned = {notice: _Row(run, notice, [c for _, c in cases], True) for notice in run.warnings}
    every: list[tuple[Result | Profile, _Case]] = [*cases, *profiles]
    noticed = ((notice, case) for one, case in every for notice in one.warnings)
    valid = sum(result.status == "ok" for result in run.results) or len(profiles)
    for notice, members in grouped(noticed, lambda pair: pair[0]).items():
        row = _Row(run, notice, [case for _, case in members], len(members) == valid)
        warned.setdefault(notice, row)
    return invalid, list(warned.values())


def _invalid_table(rows: Sequence[_Row]) -> Table:
    columns = [
        text_column("Case", (str(row.cases[0]) for row in rows), "prose"),
        text_column("Status", (row.notice.code for row in rows), "status", menu=True),
        text_column("Reason", (row.notice.message for row in rows), "prose"),
        run_column((row.run for row in rows), hidden=False),
    ]
    return Table("Cases without a valid result", columns)


def _applies_to(row: _Row) -> str:
    if row.is_whole_run:
        return "the whole run"
    if len(row.cases) > _CASES_NAMED:
        return f"{row.cases[0]} and {len(row.cases) - 1:,} more"
    return "; ".join(map(str, row.cases))


def _words(row: _Row) -> str:
    """So that a filter which keeps a case keeps its warnings."""
    return " ".join(dict.fromkeys(word for case in row.cases for word in " ".join(case).split()))


def _warning_table(rows: Sequence[_Row]) -> Table:
    columns = [
        text_column("Kind", (row.notice.code for row in rows), "status", menu=True),
        text_column("Message", (row.notice.message for row in rows), "prose"),
        text_column("Applies to", map(_applies_to, rows), "prose"),
        run_column((row.run for row in rows), hidden=False),
        unshown(number_column("Cases", (len(row.cases) for row in rows), str)),
        unshown(text_column("Their names", map(_words, rows), "words")),
    ]
    return Table("Warnings about the results", columns)
