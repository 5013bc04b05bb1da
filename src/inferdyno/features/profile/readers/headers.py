"""Restores the tools' own spelling of a table's header, after a spreadsheet changed it."""

import re
from itertools import islice

from inferdyno.features.profile.readers.text import lines_of

_TITLES = (
    "Name", "Node Name", "Duration (us)", "Time(us)", "Percent", "Count", "Device", "Hash", "Ops",
    "Argument Shapes", "VM::Argument Shapes", "Shape", "Inputs", "Outputs",  # TVM
    "Order", "Operator", "Precision", "FLOPs", "Added", "Nodes", "Source", "Per", "Estimated",
    "inferdyno format",  # Our exports
    "Type", "Time(%)", "Time", "Calls", "Avg", "Min", "Max", "Start", "Duration", "Context",
    "Stream", "Kernel", "Invocations", "Event Name", "Correlation_ID",  # nvprof
    "ID", "Process ID", "Kernel Name", "Block Size", "Grid Size", "Metric Name", "Metric Unit",
    "Metric Value", "Average",  # Nsight Compute
    "layerName", "execStatus", "layerType", "execType", "realTime (ms)",  # OpenVINO
)  # fmt: skip
_SPELLINGS = {title.lower(): title for title in _TITLES}
_CELL = re.compile(r'[^\s,;"]+(?: [^\s,;"]+)*')
_PADDING = re.compile(r'^ +|(?<! ) +(?=[,;"])|(?<=[,;"]) +')
_WITHIN_LINES = 50
_MOST_CHARACTERS = 1 << 20


def with_usual_header(text: str) -> str:
    """The header is the first line near the top that is largely known titles, and its repeats."""
    for line in islice(lines_of(text), _WITHIN_LINES):
        cells = _CELL.findall(line) if len(line) <= _MOST_CHARACTERS else []
        known = [cell for cell in cells if cell.lower() in _SPELLINGS or "__" in cell]
        if len(known) >= max(2, len(cells) / 3) and not any(cell[0].isdigit() for cell in cells):
            usual = _CELL.sub(_usual, _PADDING.sub("", line) if re.search("[,;]", line) else line)
            return text if usual == line else text.replace(line, usual)
    return text


def _usual(cell: re.Match[str]) -> str:
    # Nsight Compute's raw page has a column for each metric, as in `gpu__time_duration.sum`.
    metric = re.match(r"[A-Z]\w*__", cell[0])
    return cell[0].lower() if metric else _SPELLINGS.get(cell[0].lower(), cell[0])
