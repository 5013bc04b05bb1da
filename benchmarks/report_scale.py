"""Times a report of 20 machines from CSV files at 5,000 and 50,000 rows, and its page in Chromium.

The rows are made up. Exits with 1 where the large report takes over 12 times the small one's time.
With `--against REVISION` it times only the large one, in turns with that revision's code, and exits
with 1 where any median is over 1.05 times that revision's.
"""

import argparse
import io
import os
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
from dataclasses import replace
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from support.browser import chromium, find_chromium, visit
from support.places import ROOT
from support.reports import model_run, sweep

from inferdyno.features.ops.render.files import write_operator_csv
from inferdyno.measuring.summary import write_page

MACHINES = 20
SIZES = (5_000, 50_000)
LIMIT = 12
NO_SLOWER = 1.05
VISITS_A_REPORT = 4
TARGETS = (("onnxruntime", "fp32"), ("openvino", "fp32"), ("torch", "fp32"), ("litert", "fp32"))

REPORT = """
import sys
from pathlib import Path
from inferdyno.reading.operator_csv import read_operator_csv
from inferdyno.features.report.api import write_report
folder = Path(sys.argv[1])
runs = [read_operator_csv(path) for path in sorted(folder.glob("*.csv"))]
write_report(runs, Path(sys.argv[2]), image_format="png")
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


def report_seconds(folder, output, source=ROOT / "src"):
    start = time.perf_counter()
    variables = {**os.environ, "PYTHONPATH": str(source)}
    subprocess.run([sys.executable, "-c", REPORT, folder, output], check=True, env=variables)
    return time.perf_counter() - start


def browser_ms(browser, page_file):
    start = time.perf_counter()
    found = visit(browser, page_file)
    figures = {"tables shown": 1000 * (time.perf_counter() - start)}
    found.settle()
    figures["every chart drawn"] = 1000 * (time.perf_counter() - start)
    figures["sort"] = found.page.evaluate(ACTION_MS, ["th.number button", None])
    figures["filter"] = found.page.evaluate(ACTION_MS, ["input", "conv2d openvino"])
    found.page.close()
    if found.faults:
        sys.exit(f"The page is faulty: {found.faults}")
    return figures


def scaling(scratch, repeats):
    folders = {rows: scratch / str(rows) for rows in SIZES}
    for rows, folder in folders.items():
        write_files(folder, rows)
    command = [sys.executable, "-c", SMALL_PAGE, scratch, sys.path[0]]
    small_s = statistics.median(float(subprocess.check_output(command)) for _ in range(repeats))
    print(f"One run's page, imports included: {small_s:.2f} s")
    rounds = [[report_seconds(f, f / "out") for f in folders.values()] for _ in range(repeats)]
    medians = [statistics.median(column) for column in zip(*rounds, strict=True)]
    pages = {rows: folder / "out" / "report.html" for rows, folder in folders.items()}
    for (rows, page), seconds in zip(pages.items(), medians, strict=True):
        print(f"{rows:,} rows: report {seconds:.1f} s, page {page.stat().st_size / 1e6:.1f} MB")
    if find_chromium():
        with chromium() as browser:
            for rows, page in pages.items():
                figures = (f"{name} {ms:.0f} ms" for name, ms in browser_ms(browser, page).items())
                print(f"{rows:,} rows in Chromium: {', '.join(figures)}")
    else:
        print("No Chromium on PATH: the page was not timed.")
    ratio = medians[1] / medians[0]
    print(f"Large over small: {ratio:.1f} (limit {LIMIT})")
    return ratio <= LIMIT


def against(revision, scratch, repeats):
    archive = subprocess.check_output(["git", "-C", ROOT, "archive", revision, "src"])
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(scratch, filter="data")
    write_files(scratch / "rows", SIZES[-1])
    sources = {"then": scratch / "src", "now": ROOT / "src"}
    ms = {side: {"report written": []} for side in sources}
    with chromium() as browser:
        for turn in range(repeats):
            for side in sorted(sources, reverse=turn % 2):
                seconds = report_seconds(scratch / "rows", scratch / side, sources[side])
                ms[side]["report written"].append(1000 * seconds)
        for turn in range(repeats * VISITS_A_REPORT):
            for side in sorted(sources, reverse=turn % 2):
                for name, value in browser_ms(browser, scratch / side / "report.html").items():
                    ms[side].setdefault(name, []).append(value)
    ratios = []
    for name in ms["now"]:
        then, now = (statistics.median(ms[side][name]) for side in sources)
        ratios.append(now / then)
        print(f"{name}: {then:,.0f} ms at {revision}, {now:,.0f} ms now, {now / then:.2f} times")
    sizes = ((scratch / side / "report.html").stat().st_size / 1e6 for side in sources)
    print("page: {:.1f} MB then, {:.1f} MB now".format(*sizes))
    return max(ratios) <= NO_SLOWER


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3, help="alternated; the median is shown")
    parser.add_argument("--against", metavar="REVISION", help="of this repository")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        write_page([model_run()], scratch / "small.html")  # Fills the cache of the chart library.
        if given.against:
            return int(not against(given.against, scratch, given.repeats))
        return int(not scaling(scratch, given.repeats))


if __name__ == "__main__":
    sys.exit(main())
