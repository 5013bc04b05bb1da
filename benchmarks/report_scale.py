"""Times a report of 20 machines from CSV files at 5,000 and 50,000 rows, and its page in Chromium.

The rows are made up. Exits with 1 where the large report takes over 12 times the small one's time.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from support.browser import chromium, find_chromium, visit
from support.reports import model_run, sweep

from inferdyno.features.ops.render.files import write_operator_csv
from inferdyno.measuring.summary import write_page

MACHINES = 20
SIZES = (5_000, 50_000)
LIMIT = 12
TARGETS = (("onnxruntime", "fp32"), ("openvino", "fp32"), ("torch", "fp32"), ("litert", "fp32"))

REPORT = """
import sys
from pathlib import Path
from inferdyno.reading.operator_csv import read_operator_csv
from inferdyno.features.report.api import write_report
folder = Path(sys.argv[1])
runs = [read_operator_csv(path) for path in sorted(folder.glob("*.csv"))]
write_report(runs, folder / "out", image_format="png")
"""

SMALL_PAGE = """
import sys, time
sys.path.insert(0, sys.argv[2])
start = time.perf_counter()
from pathlib import Path
from inferdyno.measuring.summary import write_page
from support.reports import model_run
write_page([model_run()], Path(sys.argv[1], "small.html"))
print(time.perf_counter() - start)
"""

# Reading a height makes the browser lay the new rows out inside the timed span.
ACTION_MS = """([selector, typed]) => {
  const node = document.querySelector(`#operators [data-title=Results] ${selector}`);
  const start = performance.now();
  if (typed) {
    node.value = typed;
    node.dispatchEvent(new Event("input"));
  } else node.click();
  document.body.offsetHeight;
  return performance.now() - start;
}"""


def write_files(folder, rows):
    each = rows // MACHINES
    for number in range(MACHINES):
        run = sweep(f"machine-{number:02}", TARGETS, batches=range(1, each // 220 + 2))
        write_operator_csv([replace(run, results=run.results[:each])], folder / f"{number}.csv")


def report_seconds(folder):
    start = time.perf_counter()
    subprocess.run([sys.executable, "-c", REPORT, folder], check=True)
    return time.perf_counter() - start


def browser_figures(browser, page_file):
    start = time.perf_counter()
    found = visit(browser, page_file)
    tables_s = time.perf_counter() - start
    found.settle()
    charts_s = time.perf_counter() - start
    sort_ms = found.page.evaluate(ACTION_MS, ["th.number button", None])
    filter_ms = found.page.evaluate(ACTION_MS, ["input", "conv2d openvino"])
    found.page.close()
    if found.faults:
        sys.exit(f"The page is faulty: {found.faults}")
    return (
        f"tables {tables_s:.1f} s, charts {charts_s:.1f} s, "
        f"sort {sort_ms:.0f} ms, filter {filter_ms:.0f} ms"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3, help="alternated; the median is shown")
    repeats = parser.parse_args().repeats
    with tempfile.TemporaryDirectory() as scratch:
        folders = {rows: Path(scratch, str(rows)) for rows in SIZES}
        for rows, folder in folders.items():
            write_files(folder, rows)
        write_page([model_run()], Path(scratch, "small.html"))
        command = [sys.executable, "-c", SMALL_PAGE, scratch, sys.path[0]]
        small_s = statistics.median(float(subprocess.check_output(command)) for _ in range(repeats))
        print(f"One run's page, imports included: {small_s:.2f} s")
        rounds = [[report_seconds(folder) for folder in folders.values()] for _ in range(repeats)]
        medians = [statistics.median(column) for column in zip(*rounds, strict=True)]
        pages = {rows: folder / "out" / "report.html" for rows, folder in folders.items()}
        for (rows, page), seconds in zip(pages.items(), medians, strict=True):
            print(f"{rows:,} rows: report {seconds:.1f} s, page {page.stat().st_size / 1e6:.1f} MB")
        if find_chromium():
            with chromium() as browser:
                for rows, page in pages.items():
                    print(f"{rows:,} rows in Chromium: {browser_figures(browser, page)}")
        else:
            print("No Chromium on PATH: the page was not timed.")
    ratio = medians[1] / medians[0]
    print(f"Large over small: {ratio:.1f} (limit {LIMIT})")
    return int(ratio > LIMIT)


if __name__ == "__main__":
    sys.exit(main())
