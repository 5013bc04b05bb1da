"""`generate` against llama-bench and each library's own loop, beside a neighbour, and on faults.

It needs the environments `transformers`, `onnxruntime-genai`, `optimum-intel` and `llamacpp`, a
llama-bench that is linked against the last one's libraries, and a Python with openvino-genai.
"""

import argparse
import itertools
import json
import math
import shutil
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from unittest import mock

import gguf
from tools import CORES, HERE, Log, output_of, print_header, print_machine, print_row, timed

import inferdyno
from inferdyno.analysis.evidence import Evidence, latencies
from inferdyno.analysis.intervals import estimate
from inferdyno.host.environments import resolve
from inferdyno.host.processes import noisy_neighbour
from inferdyno.runner import rounds, token_turns
from inferdyno.store.journal import read_journal

MODEL = "hf:HuggingFaceTB/SmolLM2-135M-Instruct"
OTHER = "hf:distilbert/distilgpt2"
PROMPT, NEW = 128, 64
LENGTHS = {"prompt_tokens": PROMPT, "new_tokens": NEW}
PEERS = {
    "llamacpp": ("int8", "llama-bench", 8, 0.12),
    "onnxruntime": ("int4", "GenAI's Generator", 24, 0.08),
    "openvino": ("int8", "GenAI's LLMPipeline", 24, 0.13),
    "torch": ("fp32", "transformers' generate", 4, 0.6),
}
"""The precision, the other loop, the pairs of processes, and the seconds of one of its turns."""
BENCH_TOKENS = 3
CAP_S, SHORT_PROMPT = 22, 32


def measured(command, *models, **flags):
    """The run, and each of its cases' files."""
    with tempfile.TemporaryDirectory() as folder:
        run = command(*models, run_dir=Path(folder, "run"), **LENGTHS | flags)
        cases = json.loads(Path(folder, "run", "manifest.json").read_text())["plan"]["cases"]
    return run, [case["artifact"] and Path(case["artifact"]["path"]) for case in cases]


def built(log, engine, precision, model=MODEL):
    def convert():
        flags = {"engine": engine, "precision": precision, "time": 0.01, "new_tokens": 2}
        return {"path": str(measured(inferdyno.generate, model, **flags)[1][0])}

    log.once(line := f"{model} {engine} {precision}", 0, convert)
    return Path(log.records[line][0]["path"])


def llama_bench(program, files, repeats, depth):
    """Each file's tokens a second, with the cache as deep as ours."""
    words = ("-p", 0, "-n", NEW - 1, "-d", depth, "-t", CORES, "-r", repeats, "-o", "json")
    rows = json.loads(output_of(program, "-m", ",".join(map(str, files)), *words))
    return [row["avg_ts"] for row in rows]


class Peer:
    """Another tool's loop in a fresh process, which runs for a moment after each of our turns."""

    def __init__(self, engine, file, arguments):
        self._is_bench, self._windows = engine == "llamacpp", []
        self._window_s = PEERS[engine][3]
        if self._is_bench:  # Short repeats at our mean depth, since it gives only their times.
            lengths = ("-p", 0, "-n", BENCH_TOKENS, "-d", PROMPT + NEW // 2, "-r", 150)
            words = (arguments.llama_bench, "-m", file, "-t", CORES, *lengths, "-o", "json")
        else:
            library = "transformers" if engine == "torch" else engine
            env = {"openvino": arguments.openvino_genai, "onnxruntime": "onnxruntime-genai"}
            script = (resolve(env.get(engine, library)).python, HERE / "generation_loops.py")
            words = (*script, library, file.parent, CORES, PROMPT, NEW)
        streams = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self._process = subprocess.Popen(list(map(str, words)), **streams)
        if self._is_bench:
            time.sleep(1)
        else:
            self._process.stdout.readline()
        self._process.send_signal(signal.SIGSTOP)

    def take_turn(self):
        start = time.perf_counter()
        self._process.send_signal(signal.SIGCONT)
        time.sleep(self._window_s)
        self._process.send_signal(signal.SIGSTOP)
        self._windows.append((start, time.perf_counter()))

    def mean_ms(self):
        """Of its tokens within those moments, less the first of each, which is cold as ours is."""
        self._process.send_signal(signal.SIGCONT)
        printed = json.loads(self._process.communicate("\n")[0])
        if self._is_bench:
            samples = [ns / 1e6 / BENCH_TOKENS for ns in printed[0]["samples_ns"]]
            stopped = [n for n, ms in enumerate(samples) if ms > 2 * statistics.median(samples)]
            between = range(stopped[0], stopped[-1])
            return statistics.fmean(samples[n] for n in between if n not in stopped)
        steps = [step for times in printed for step in itertools.pairwise(times)]
        inside = ([b - a for a, b in steps if on < a and b < off] for on, off in self._windows)
        return 1000 * statistics.fmean(seconds for own in inside for seconds in own[1:])


def beside(engine, file, rival, arguments):
    """In our replicates the model takes turns with a rival, and also with the other tool."""
    their_ms, processes = [], PEERS[engine][2]
    same = {"env": [arguments.openvino_genai, "llamacpp"]} if engine == "openvino" else {}
    take_turns, take_tokens = rounds.take_token_turns, token_turns._tokens

    def with_peer(*replicate):
        peer = Peer(engine, file, arguments)

        def then_theirs(state, number, *turn):
            take_tokens(state, number, *turn)
            if state.handle.case == 0:
                peer.take_turn()

        with mock.patch.object(token_turns, "_tokens", then_theirs):
            take_turns(*replicate)
        their_ms.append(peer.mean_ms())

    def wanted(policy, group):
        return processes - len(policy.evidence.journal.timed[group])

    with (
        mock.patch.object(rounds, "take_token_turns", with_peer),
        mock.patch("inferdyno.analysis.policy.Policy.processes_wanted", wanted),
        mock.patch("inferdyno.features.generate.analysis_pick.is_in_doubt", return_value=False),
        tempfile.TemporaryDirectory() as folder,
    ):
        inferdyno.generate(file, rival, run_dir=folder, **LENGTHS, **same)
        our_logs = latencies(Evidence(read_journal(Path(folder))).replicates(0), 0).logs
    return {"ours": list(map(math.exp, our_logs)), "theirs": their_ms}


def agreement(log, arguments):
    """The statistic is the geometric mean, over pairs of processes, of our speed over theirs."""
    print_header("Engine", "Against", "Ours, tokens/s", "Theirs", "Ratio", "95% interval")
    rival = built(log, "llamacpp", "int4", OTHER)
    for engine in arguments.engine:
        precision, peer, *_ = PEERS[engine]
        log.once(engine, 0, beside, engine, built(log, engine, precision), rival, arguments)
        ours, theirs = (log.records[engine][0][side] for side in ("ours", "theirs"))
        ratio = estimate([math.log(b / a) for a, b in zip(ours, theirs, strict=True)], 0.05)
        speeds = (f"{1000 / statistics.fmean(side):.1f}" for side in (ours, theirs))
        bounds = f"{ratio.low:.3f} to {ratio.high:.3f}"
        print_row(f"{engine} {precision}", peer, *speeds, f"{ratio.value:.3f}", bounds)
        yield abs(ratio.value - 1) <= 0.03


def noise(log, arguments):
    """A file against itself. llama-bench gets as many repeats as fill our time, set-up included."""
    file = built(log, "llamacpp", "int4", OTHER)

    def trial(seed):
        with noisy_neighbour("bursty", seed):
            (run, _), seconds = timed(
                lambda: measured(
                    inferdyno.compare, file, file, time=CAP_S, seed=seed, prompt_tokens=SHORT_PROMPT
                )
            )
        (ours,) = run.comparisons
        own = {"ours": ours.ratio, "mean": ours.metrics["mean"].ratio, "our_s": seconds}
        own |= {"verdict": ours.verdict, "low": ours.low}
        if seed >= arguments.peer_trials:
            return own
        earlier = [t["their_s"] / t["repeats"] for t in log.records["noise"] if "repeats" in t]
        repeats = round(seconds / statistics.median(earlier or [0.6]))
        with noisy_neighbour("bursty", seed):
            speeds, their_s = timed(
                llama_bench, arguments.llama_bench, [file, file], repeats, SHORT_PROMPT
            )
        return own | {"theirs": speeds[0] / speeds[1], "their_s": their_s, "repeats": repeats}

    for seed in range(arguments.trials):
        log.once("noise", seed, trial, seed)
    trials = log.records["noise"]
    print_header("Tool", "Trials", "Median error", "Largest", "Seconds")
    medians = {}
    for tool, side, clock in (
        ("inferdyno, typical", "ours", "our_s"),
        ("inferdyno, mean", "mean", "our_s"),
        ("llama-bench", "theirs", "their_s"),
    ):
        own = [trial for trial in trials if side in trial]
        errors = [abs(trial[side] - 1) for trial in own]
        seconds = statistics.median(trial[clock] for trial in own)
        medians[side] = statistics.median(errors)
        found = (f"{medians[side]:.2%}", f"{max(errors):.2%}", f"{seconds:.0f}")
        print_row(tool, len(own), *found)
    print("Verdicts:", dict(Counter(trial["verdict"] for trial in trials)))
    print("With an interval:", sum(trial["low"] is not None for trial in trials))
    yield medians["ours"] <= min(0.01, medians["theirs"] / 3)
    yield 20 * sum(trial["verdict"] in ("slower", "faster") for trial in trials) <= len(trials)


def fidelity(log, _):
    print_header("Model", "Engine", "Status", "KL")
    for model in (MODEL, OTHER):
        for row in measured(inferdyno.generate, model, engine="all", time=0.01)[0].results:
            print_row(row.model, row.engine, row.status, row.generation.kl)
            yield row.status == "unsupported" or (row.status == "ok" and row.generation.kl < 1e-5)
    with tempfile.TemporaryDirectory() as folder:
        for precision in ("fp32", "int8", "int4"):
            file = shutil.copy(built(log, "llamacpp", precision), Path(folder, "wrong-base.gguf"))
            field = gguf.GGUFReader(file, "r+").fields["llama.rope.freq_base"]
            field.parts[field.data[0]][0] = 10_000
            (row,) = measured(inferdyno.generate, file, reference=MODEL, time=0.01)[0].results
            print_row(f"{row.model} {precision}", row.engine, row.status, row.generation.kl)
            yield row.status == "mismatch"


def main():
    parts = {part.__name__: part for part in (agreement, noise, fidelity)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--llama-bench", default="llama-bench")
    parser.add_argument("--openvino-genai", help="A Python that has it.")
    parser.add_argument("--engine", nargs="+", default=list(PEERS))
    parser.add_argument("--trials", type=int, default=20)
    parser.add_argument("--peer-trials", type=int, default=10)
    parser.add_argument("--log", type=Path, help="Keeps the trials, so that a later call goes on.")
    arguments = parser.parse_args()
    print_machine()
    log = Log(arguments.log)
    met = [one for part in arguments.parts for one in parts[part](log, arguments)]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
