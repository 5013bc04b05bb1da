"""`--on` through OpenSSH's server on 127.0.0.1, against local runs. Exits with 1 on a miss.

Each trial runs the model locally, over ssh, and over ssh with 50 ms added in each direction, in
random order and in the same Python. Latency holds if the geometric mean of the trials' ratios is
within 3% of 1. The runs cannot take turns, so a drifting machine gives wide intervals.
The same ratio of the fastest calls, which drift less, is shown beside it and decides nothing.
A cut holds if no trial leaves a process for 5 s.
"""

import argparse
import contextlib
import math
import os
import random
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import tools

from inferdyno.analysis.intervals import estimate

sys.path.insert(0, str(tools.HERE.parent / "tests"))
from support.mocks import events, start, wait_until
from support.ssh import LOOPBACK, Lab, Relay

WAYS = {"Local": (), "ssh": ("--on", "ssh://near"), "ssh, 50 ms each way": ("--on", "ssh://far")}
CUTS = {"Connection reset": Relay.cut, "Cable pulled": Relay.pull_cable}
TOLERANCE, MOST_LEFT_S = 0.03, 5.0


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex((LOOPBACK, port)) == 0


@contextlib.contextmanager
def serving(sshd, lab):
    """It reads nothing from the user's own ~/.ssh. Gives its port."""
    with socket.create_server((LOOPBACK, 0)) as free:
        port = free.getsockname()[1]
    settings = {
        "ListenAddress": f"{LOOPBACK}:{port}",
        "HostKey": lab.folder / "host_key",
        "AuthorizedKeysFile": lab.folder / "user_key.pub",
        "AuthenticationMethods": "publickey",
        "SetEnv": " ".join(f"{name}={value}" for name, value in lab.variables.items()),
        "PidFile": "none",
        "PermitUserRC": "no",
        "StrictModes": "no",
        "LogLevel": "FATAL",
    }
    (config := lab.folder / "sshd_config").write_text(
        "".join(f"{name} {value}\n" for name, value in settings.items())
    )
    with subprocess.Popen([sshd, "-D", "-e", "-f", config]) as server:
        try:
            wait_until(lambda: server.poll() is not None or is_listening(port))
            if server.poll() is not None:
                sys.exit("sshd did not start. Run as another user than root, it needs no account.")
            yield port
        finally:
            server.terminate()


def cut(how, lab, relay, command, folder):
    """The seconds until nothing ran there, and whether resuming kept all and finished."""
    with start(*command, *WAYS["ssh"], "--run-dir", folder) as run:
        wait_until(lambda: (folder / "events.jsonl").exists() and events(folder, "timed"))
        wait_until(lambda: len(lab.processes()) >= 3)  # The agent, and a worker under its keeper.
        began = time.monotonic()
        how(relay)
        wait_until(lambda: not lab.processes())
        seconds = time.monotonic() - began
        relay.cut()
        run.communicate()
    kept = events(folder, "timed")
    resumed = tools.inferdyno_json("run", "--resume", run_dir=folder)
    whole = resumed["finished"] and events(folder, "timed")[: len(kept)] == kept
    return seconds, run.returncode == 2 and whole and resumed["results"][0]["status"] == "ok"


def mean_ratio(pairs, key):
    """The geometric mean, and that as text with its 95% interval."""
    ratio = estimate([math.log(there[key] / here[key]) for there, here in pairs], 0.05)
    bounds = f" ({ratio.low:.3f} to {ratio.high:.3f})" if ratio.low else ""
    return ratio.value, f"{ratio.value:.3f}{bounds}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="An ONNX file of 1 MB or more.")
    parser.add_argument("python", help="A Python with NumPy and ONNX Runtime, and no inferdyno.")
    parser.add_argument("--sshd", default=shutil.which("sshd"), help="Its absolute path.")
    parser.add_argument("--trials", type=int, default=10)
    parser.add_argument("--cuts", type=int, default=3)
    parser.add_argument("--time", type=float, default=8, help="For each run.")
    arguments = parser.parse_args()
    tools.output_of(arguments.python, "-I", "-c", "import inferdyno", statuses=(1,))
    command = ("run", arguments.model, "--env", arguments.python, "--engine", "onnxruntime")
    command += ("--threads", 1, "--time", arguments.time)
    latencies, seconds, sent = ({way: [] for way in WAYS} for _ in range(3))

    with contextlib.ExitStack() as stack:
        lab = Lab(Path(stack.enter_context(tempfile.TemporaryDirectory()), "lab"))
        port = stack.enter_context(serving(arguments.sshd, lab))
        near, far = (stack.enter_context(Relay(port, delay_s)) for delay_s in (0, 0.05))
        lab.configure(near=near.port, far=far.port)
        os.environ["PATH"] = lab.client_path()

        def bytes_sent():
            return near.bytes_sent + far.bytes_sent

        tools.inferdyno_json(*command[:-1], 0.01, *WAYS["ssh"])
        first = bytes_sent()
        for seed in range(arguments.trials):
            for way in random.Random(seed).sample(list(WAYS), len(WAYS)):
                before, words = bytes_sent(), (*command, *WAYS[way], "--seed", 0)
                run, took = tools.timed(tools.inferdyno_json, *words)
                latencies[way].append(run["results"][0]["latency_ms"])
                seconds[way].append(took)
                sent[way].append(bytes_sent() - before)
                print(way, latencies[way][-1]["typical"], file=sys.stderr, flush=True)
        later, cuts = [size for sizes in sent.values() for size in sizes], {}
        for title, how in CUTS.items():
            for number in range(arguments.cuts):
                before, folder = bytes_sent(), lab.folder / f"{how.__name__}-{number}"
                cuts.setdefault(title, []).append(cut(how, lab, near, command, folder))
                later.append(bytes_sent() - before)

    tools.print_machine()
    tools.print_header("Line", "Measured", "Target", "Outcome")
    lines = []
    for way in list(WAYS)[1:]:
        pairs = list(zip(latencies[way], latencies["Local"], strict=True))
        (ratio, typical), (_, fastest) = (mean_ratio(pairs, key) for key in ("typical", "min"))
        took = sum(seconds[way]) / sum(seconds["Local"])
        measured = f"{typical}; fastest call {fastest}; wall time {took:.2f}"
        lines.append((f"{way}: over local", measured, "3%", abs(ratio - 1) <= TOLERANCE))
    for title, trials in cuts.items():
        longest, resumed = max(left_s for left_s, _ in trials), sum(ok for _, ok in trials)
        measured = f"{longest:.2f} s at most; {resumed} of {len(trials)} resumed whole"
        met = longest < MOST_LEFT_S and resumed == len(trials)
        lines.append((f"{title}: last process gone", measured, "5 s", met))
    size = arguments.model.stat().st_size
    measured = f"{first / 1e6:.2f} MB, then {max(later) / 1e6:.2f} MB at most"
    lines.append(
        (f"Sent for a model of {size / 1e6:.2f} MB", measured, "once", max(later) < size / 4)
    )
    for *cells, met in lines:
        tools.print_row(*cells, "met" if met else "MISSED")
    return int(not all(line[-1] for line in lines))


if __name__ == "__main__":
    sys.exit(main())
