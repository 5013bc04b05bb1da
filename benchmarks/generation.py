"""`generate` against llama-bench and each library's own loop, beside a neighbour, and on faults.

It needs the environments `transformers`, `onnxruntime-genai`, `optimum-intel` and `llamacpp`, a
llama-bench that is linked against the last one's libraries, and a Python with openvino-genai.
"""

import argparse
import json
import shutil
import statistics
import tempfile
from pathlib import Path

import gguf
from tools import CORES, HERE, Log, output_of, print_header, print_machine, print_row, timed

import inferdyno
from inferdyno.host.environments import resolve
from inferdyno.host.processes import noisy_neighbour

MODEL = "hf:HuggingFaceTB/SmolLM2-135M-Instruct"
OTHER = "hf:distilbert/distilgpt2"
PROMPT, NEW = 128, 64
LENGTHS = {"prompt_tokens": PROMPT, "new_tokens": NEW}
PEERS = {
    "llamacpp": ("int8", "llama-bench"),
    "onnxruntime": ("int4", "GenAI's Generator"),
    "openvino": ("int8", "GenAI's LLMPipeline"),
    "torch": ("fp32", "transformers' generate"),
}
TURN_S = 4
CAP_S, SHORT_PROMPT = 12, 32


def measured(command, *models, **flags):
    """The run, and each of its cases' files."""
    with tempfile.TemporaryDirectory() as folder:
        run = command(*models, run_dir=Path(folder, "run"), **LENGTHS | flags)
        cases = json.loads(Path(folder, "run", "manifest.json").read_text())["plan"]["cases"]
    return run, [case["artifact"] and Path(case["artifact"]["path"]) for case in cases]


def built(log, engine, precision):
    def convert():
        flags = {"engine": engine, "precision": precision, "time": 0.01, "new_tokens": 2}
        return {"path": str(measured(inferdyno.generate, MODEL, **flags)[1][0])}

    log.once(f"{engine} {precision}", 0, convert)
    return Path(log.records[f"{engine} {precision}"][0]["path"])


def llama_bench(program, files, repeats, depth=PROMPT):
    """Each file's tokens a second, with the cache as deep as ours."""
    words = ("-p", 0, "-n", NEW - 1, "-d", depth, "-t", CORES, "-r", repeats, "-o", "json")
    rows = json.loads(output_of(program, "-m", ",".join(map(str, files)), *words))
    return [row["avg_ts"] for row in rows]


def agreement(log, arguments):
    """Each side runs alone, in turn. The statistic is the median of the turns' ratios."""
    print_header("Engine", "Against", "Ours, tokens/s", "Theirs", "Ratio", "Range")
    for engine in arguments.engine:
        precision, peer = PEERS[engine]
        file = built(log, engine, precision)

        def turn(number, engine=engine, file=file):
            same = {"env": arguments.openvino_genai} if engine == "openvino" else {}

            def ours():
                (row,) = measured(inferdyno.generate, file, time=TURN_S, **same)[0].results
                return row.generation.decode_tokens_per_s

            def theirs():
                if engine == "llamacpp":
                    return llama_bench(arguments.llama_bench, [file], 8)[0]
                library = "transformers" if engine == "torch" else engine
                env = same.get("env") or {"torch": library}.get(engine, "onnxruntime-genai")
                words = (library, file.parent, CORES, PROMPT, NEW, TURN_S)
                printed = output_of(resolve(env).python, HERE / "generation_loops.py", *words)
                return float(printed.split()[-1])

            return {side.__name__: side() for side in (ours, theirs)[:: 1 if number % 2 else -1]}

        for number in range(arguments.turns):
            log.once(engine, number, turn, number)
        turns = log.records[engine]
        ratios = [one["ours"] / one["theirs"] for one in turns]
        speeds = (f"{statistics.median(t[side] for t in turns):.1f}" for side in ("ours", "theirs"))
        spread = f"{min(ratios):.3f} to {max(ratios):.3f}"
        print_row(
            f"{engine} {precision}", peer, *speeds, f"{statistics.median(ratios):.3f}", spread
        )


def noise(log, arguments):
    """A file against itself. llama-bench gets as many repeats as fill our time, set-up included."""
    file = built(log, "llamacpp", "int4")

    def trial(seed):
        with noisy_neighbour("bursty", seed):
            (run, _), seconds = timed(
                lambda: measured(
                    inferdyno.compare, file, file, time=CAP_S, seed=seed, prompt_tokens=SHORT_PROMPT
                )
            )
        earlier = log.records["noise"]
        repeat_s = statistics.median(t["their_s"] / t["repeats"] for t in earlier) if earlier else 2
        repeats = max(2, round(seconds / repeat_s))
        with noisy_neighbour("bursty", seed):
            speeds, their_s = timed(
                llama_bench, arguments.llama_bench, [file, file], repeats, SHORT_PROMPT
            )
        (ours,) = run.comparisons
        own = {"ours": ours.ratio, "verdict": ours.verdict, "low": ours.low, "our_s": seconds}
        return own | {"theirs": speeds[0] / speeds[1], "their_s": their_s, "repeats": repeats}

    for seed in range(arguments.trials):
        log.once("noise", seed, trial, seed)
    trials = log.records["noise"]
    print_header("Tool", "Median error", "Largest", "Seconds", "False alarms")
    alarms = sum(trial["verdict"] in ("slower", "faster") for trial in trials)
    for tool, side, time in (("inferdyno", "ours", "our_s"), ("llama-bench", "theirs", "their_s")):
        errors = [abs(trial[side] - 1) for trial in trials]
        seconds = statistics.median(trial[time] for trial in trials)
        false = f"{alarms} of {len(trials)}" if side == "ours" else ""
        print_row(
            tool, f"{statistics.median(errors):.2%}", f"{max(errors):.2%}", f"{seconds:.0f}", false
        )


def fidelity(log, _):
    print_header("Model", "Engine", "Status", "KL")
    for model in (MODEL, OTHER):
        for row in measured(inferdyno.generate, model, engine="all", time=0.01)[0].results:
            print_row(row.model, row.engine, row.status, row.generation.kl)
    with tempfile.TemporaryDirectory() as folder:
        for precision in ("fp32", "int8", "int4"):
            file = shutil.copy(built(log, "llamacpp", precision), Path(folder, "wrong-base.gguf"))
            field = gguf.GGUFReader(file, "r+").fields["llama.rope.freq_base"]
            field.parts[field.data[0]][0] = 10_000
            (row,) = measured(inferdyno.generate, file, reference=MODEL, time=0.01)[0].results
            print_row(f"{row.model} {precision}", row.engine, row.status, row.generation.kl)


def main():
    parts = {part.__name__: part for part in (agreement, noise, fidelity)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="+", choices=parts)
    parser.add_argument("--llama-bench", default="llama-bench")
    parser.add_argument("--openvino-genai", help="A Python that has it.")
    parser.add_argument("--engine", nargs="+", default=list(PEERS))
    parser.add_argument("--turns", type=int, default=5)
    parser.add_argument("--trials", type=int, default=20)
    parser.add_argument("--log", type=Path, help="Keeps the trials, so that a later call goes on.")
    arguments = parser.parse_args()
    print_machine()
    log = Log(arguments.log)
    for part in arguments.parts:
        parts[part](log, arguments)


if __name__ == "__main__":
    main()
