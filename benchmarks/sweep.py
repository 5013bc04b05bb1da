"""Two default sweeps: where their time goes, and how far a point moves from one to the other.

"Inside" is the engines' recorded loads and calls; everything else that the program does is
"outside", including the second load that profiles each case. Exits with 1 on a miss.
"""

import argparse
import statistics
import sys
import tempfile
from pathlib import Path

import tools

from inferdyno.store.journal import read_journal

ENGINES = ("onnxruntime", "openvino")
MOVE_LIMIT = 0.05


def inside_s(folder):
    journal = read_journal(folder)
    timed = (
        p for group in journal.timed.values() for replicate in group for p in replicate.processes
    )
    records = [*journal.inspected.values(), *timed]
    return sum(r.load_ns + int(journal.array(r.array).sum()) for r in records) / 1e9


def sweep(folder):
    flags = ("--engine", *ENGINES, "--device", "cpu", "-o", folder.with_suffix(".csv"))
    document, total_s = tools.timed(lambda: tools.inferdyno_json("ops", *flags, run_dir=folder))
    rows = [row for row in document["results"] if row["status"] == "ok"]
    latencies = {(row["model"], row["engine"]): row["latency_ms"] for row in rows}
    widths = [ms["high"] / ms["typical"] - 1 for ms in latencies.values() if ms["high"]]
    share = inside_s(folder) / total_s
    tools.print_row(
        f"{len(rows)} of {len(document['results'])}",
        f"{total_s:.0f} s",
        f"{share:.0%}",
        f"±{statistics.median(widths):.1%}",
        f"{sum(width <= 0.05 for width in widths) / len(rows):.0%}",
    )
    return {point: ms["typical"] for point, ms in latencies.items()}, share


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, help="a new folder to keep both runs in")
    keep = parser.parse_args().keep
    tools.print_machine()
    tools.print_header("Valid cases", "Time", "Inside", "Median interval", "Within ±5%")
    with tempfile.TemporaryDirectory() as scratch:
        (first, share), (second, again) = (sweep(Path(keep or scratch, name)) for name in "ab")
    move = statistics.median(
        abs(second[point] / first[point] - 1) for point in first.keys() & second
    )
    print(f"\nThe median point moved by {move:.1%} (limit {MOVE_LIMIT:.0%})")
    return int(min(share, again) < 0.5 or move >= MOVE_LIMIT)


if __name__ == "__main__":
    sys.exit(main())
