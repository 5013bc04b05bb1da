"""Does a fleet change what is measured, and what does a large one cost? Exits with 1 on a miss.

`latency` alternates a local run with one through `fleet serve` and `fleet join`, which are stopped
during the local one. `scale` times `fleet run` on real Dask workers under TLS, all in one other
process, whose jobs copy a saved run folder and measure nothing.
"""

import argparse
import contextlib
import math
import os
import random
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

import msgspec
import psutil
import tools
from scipy import stats

import inferdyno
from inferdyno.features.fleet.cluster import addresses, agent, chunks, transport
from inferdyno.features.fleet.cluster.job_folder import JobFolder
from inferdyno.models.builtin import write_layer_chain
from inferdyno.spec.fleet import Survey

LATENCY_LIMIT = 0.03
SCALE_LIMIT = 12
HOST = addresses.LOOPBACK


@contextlib.contextmanager
def started(*arguments):
    """A Python process, and the last word of the first line that it says."""
    with subprocess.Popen([sys.executable, *arguments], stderr=subprocess.PIPE, text=True) as child:
        try:
            yield psutil.Process(child.pid), child.stderr.readline().split()[-1]
        finally:
            child.kill()


def latency(command, pairs):
    fleet = ("-m", "inferdyno", "fleet")
    with (
        started(*fleet, "serve", "--host", HOST, "--port", "0") as (scheduler, address),
        started(*fleet, "join", address, "--host", HOST) as (worker, _),
    ):

        def here():
            """In a fresh process, as a job is: imports would otherwise take more of one's time."""
            for process in (scheduler, worker):
                process.suspend()
            (row,) = tools.inferdyno_json(*command)["results"]
            for process in (scheduler, worker):
                process.resume()
            return row["latency_ms"]["typical"]

        def there():
            return inferdyno.fleet_run(command, address=address).results[0].latency_ms.typical

        def dask_s():
            return sum(sum(process.cpu_times()[:2]) for process in (scheduler, worker))

        tools.print_header("Pair", "Local ms", "Fleet ms", "Dask's share of a core")
        logs = []
        for pair in range(pairs):
            order, before_s = (here, there) if pair % 2 else (there, here), dask_s()
            ms, seconds = {}, {}
            for way in order:
                ms[way], seconds[way] = tools.timed(way)
            logs.append(math.log(ms[there] / ms[here]))
            share = (dask_s() - before_s) / seconds[there]
            tools.print_row(pair + 1, f"{ms[here]:.4f}", f"{ms[there]:.4f}", f"{share:.1%}")
    # The median decides: on a shared host, a whole run now and then takes half as long again.
    mean = stats.ttest_1samp(logs, 0).confidence_interval()
    median = stats.quantile_test(logs).confidence_interval()
    for name, estimate in (
        ("geometric mean", (statistics.fmean(logs), *mean)),
        ("median", (statistics.median(logs), *median)),
    ):
        ratio, low, high = map(math.exp, estimate)
        print(f"Fleet over local, {name}: {ratio:.3f}, 95% interval {low:.3f} to {high:.3f}")
    return low > 1 - LATENCY_LIMIT and high < 1 + LATENCY_LIMIT


def simulate(machines):
    def start(job, order, worker):
        place = JobFolder(job)
        if order["words"]:
            shutil.copytree("saved", place.run)
            manifest = place.run / "manifest.json"
            manifest.write_text(manifest.read_text().replace("saved-machine", order["system"]))
        else:
            place.path.mkdir(parents=True)
            place.output.write_bytes(msgspec.json.encode(Survey(tools.MACHINE, ())))
        place.finished.touch()

    agent._start, chunks.missing = start, list  # Each is sent the whole model, every time.
    at = addresses.listening_at(HOST, 0, Path("tls"), "scheduler", "worker", "client")
    with transport._session() as session:
        scheduler, bound = transport._start_scheduler(session, at)
        for number in range(machines):
            transport._start_worker(session, bound, f"m{number}", HOST, 0, 30)
        print(bound, file=sys.stderr, flush=True)
        session.loop.call(scheduler.finished, None)


def scale(model, rounds):
    inferdyno.fleet_init("tls")
    os.environ["INFERDYNO_SYSTEM"] = "saved-machine"
    inferdyno.run(model, engine="onnxruntime", time=1, run_dir="saved")
    Path("saved/report.html").unlink()
    with contextlib.ExitStack() as stack:
        fleets = {
            size: stack.enter_context(started(__file__, "simulate", "--machines", str(size)))
            for size in (10, 100)
        }
        seconds = {size: [] for size in fleets}
        for process, _ in fleets.values():
            process.suspend()
        for _ in range(rounds + 1):
            for size in random.sample(list(fleets), 2):
                process, address = fleets[size]
                process.resume()
                run, elapsed = tools.timed(
                    lambda at: inferdyno.fleet_run(["run", model], address=at, tls="tls"), address
                )
                process.suspend()
                assert len({row.system for row in run.results}) == size, run.warnings
                seconds[size].append(elapsed)
    medians = {size: statistics.median(times[1:]) for size, times in seconds.items()}
    tools.print_header("Machines", "Seconds, from connecting to the written report")
    for size, median in medians.items():
        tools.print_row(size, f"{median:.2f}")
    print(f"\n100 over 10: {medians[100] / medians[10]:.1f}")
    return medians[100] <= SCALE_LIMIT * medians[10]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("what", choices=("latency", "scale", "simulate"))
    parser.add_argument("--model", type=os.path.abspath, help="default: 20 convolutions")
    parser.add_argument("--pairs", type=int, default=60)
    parser.add_argument("--threads", type=int, default=tools.CORES)
    parser.add_argument("--time", type=float, default=5, help="seconds of measuring in each run")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--machines", type=int)
    arguments = parser.parse_args()
    if arguments.what == "simulate":
        return simulate(arguments.machines)
    tools.print_machine()
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        os.environ["INFERDYNO_CACHE"] = str(Path(folder, "cache"))
        model = arguments.model or str(write_layer_chain(20, Path(folder)))
        if arguments.what == "latency":
            limits = ("--threads", arguments.threads, "--time", arguments.time)
            command = ["run", model, "--engine", "onnxruntime", *limits]
            return int(not latency(command, arguments.pairs))
        return int(not scale(model, arguments.rounds))


if __name__ == "__main__":
    sys.exit(main())
