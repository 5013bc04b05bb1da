"""Rewrites the manual's table of warnings from `inferdyno.spec.codes`."""

from pathlib import Path

from inferdyno.spec.codes import Code

PAGE = Path(__file__).resolve().parents[1] / "docs" / "run.md"
MARK = "<!-- scripts/warning_table.py writes the rest of this page. -->\n"


def updated(page: str) -> str:
    """The page, with today's table in place of whatever follows the mark."""
    rows = "".join(f"| `{code}` | {code.meaning} |\n" for code in sorted(Code))
    return f"{page[: page.index(MARK)]}{MARK}\n| Code | Meaning |\n|---|---|\n{rows}"


if __name__ == "__main__":
    PAGE.write_text(updated(PAGE.read_text(encoding="utf-8")), encoding="utf-8", newline="\n")
