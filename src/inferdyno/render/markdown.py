"""A comparison as Markdown, for a pull request or a job summary."""

from __future__ import annotations

import re
import shlex

from inferdyno.render.sentences import answers, side_names
from inferdyno.render.wording import change, duration, target_label
from inferdyno.spec.results import Comparison, ExitStatus, Result, Run

_HEADLINES = {
    ExitStatus.FINE: "passed",
    ExitStatus.SLOWER: "failed",
    ExitStatus.UNDECIDED: "undecided",
    ExitStatus.INTERRUPTED: "interrupted",
}


def markdown_text(words: str) -> str:
    """Character references keep a name from becoming markup, a link, a mention or a new cell."""
    line = " ".join(words.split())
    return re.sub(
        r"[\\`*\[\]<>|&#@~$]|(?<![^\W_])_|_(?![^\W_])|:(?=//)", lambda m: f"&#{ord(m[0])};", line
    )


def _code(words: str) -> str:
    fence = "`" * (max(map(len, re.findall("`+", words)), default=0) + 1)
    return f"{fence} {' '.join(words.splitlines())} {fence}"


def _time(result: Result) -> str:
    typical = result.latency_ms.typical
    return duration(typical) if typical and result.status == "ok" else result.status


def _row(run: Run, comparison: Comparison) -> str:
    base, candidate = run.results[comparison.base], run.results[comparison.candidate]
    low, high = comparison.low, comparison.high
    cells = (
        *map(markdown_text, side_names(run, comparison)),
        markdown_text(target_label(candidate)),
        _time(base),
        _time(candidate),
        change(comparison.ratio) if comparison.ratio else "not measured",
        f"{change(low)} to {change(high)}" if low and high else "none",
        f"**{comparison.verdict if comparison.ratio else 'no result'}**",
    )
    return f"| {' | '.join(cells)} |"


def comparison_markdown(run: Run) -> str:
    """The outcome, a row for each comparison, the sentences, any warnings, and the provenance."""
    warnings = dict.fromkeys((*run.warnings, *(w for row in run.results for w in row.warnings)))
    lines = [
        f"### Performance check: {_HEADLINES.get(run.exit_status, 'no valid result')}",
        "",
        "| Base | Candidate | Target | Base time | Candidate time | Change | Interval | Verdict |",
        "|---|---|---|--:|--:|--:|---|---|",
        *(_row(run, comparison) for comparison in run.comparisons),
        "",
        *(f"- {markdown_text(sentence)}" for sentence in answers(run)),
        *(f"- Warning: {markdown_text(warning.message)}" for warning in warnings),
        "",
    ]
    if run.machine:
        lines.append(
            f"Measured together on {markdown_text(run.machine.cpu)} by {_code(shlex.join(run.repeat))}."
        )
    return "\n".join(lines) + "\n"
