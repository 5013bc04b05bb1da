"""Runs thirteen image classifiers on the four CPU engines, and writes classifiers.md here.

Needs `inferdyno env add timm` and `inferdyno env add litert-torch`. Exits with 1 if fewer than 48
of the 52 cells work.
"""

import sys
import tempfile
from pathlib import Path

import inferdyno
from inferdyno.features.eval.suite import SUITE

ENGINES = ("torch", "onnxruntime", "openvino", "litert")
REQUIRED_CELLS = 48
PAGE = Path(__file__).resolve().with_name("classifiers.md")


def measure(model):
    with tempfile.TemporaryDirectory() as folder:
        run = inferdyno.run(
            model,
            engine=ENGINES,
            device="cpu",
            random_weights=True,
            time=1,
            run_dir=Path(folder, "run"),
        )
    print(model, *(result.status for result in run.results), file=sys.stderr)
    return run


def cell(result):
    if result.status != "ok":
        return f"**{result.status}**"
    return "ok" if result.engine == ENGINES[0] else f"ok, {result.output_error:.0e}"


def row(*cells):
    return f"| {' | '.join(cells)} |"


def page(runs, working):
    by_model = {model: {r.engine: r for r in run.results} for model, run in runs.items()}
    machine, first = runs[SUITE[0]].machine, by_model[SUITE[0]]
    lines = [
        "# Classifiers on the CPU engines",
        "",
        f"{working} of {len(SUITE) * len(ENGINES)} cells work. Each row is one run:",
        "",
        "```sh",
        "inferdyno run MODEL --random-weights --device cpu --time 1 \\",
        f"  --engine {' '.join(ENGINES)}",
        "```",
        "",
        "`ok` means that the model converted, ran in fp32 and matched PyTorch's outputs. The",
        "figure is the relative L2 error against them; the limit is 1e-03.",
        "`python benchmarks/support_matrix.py` writes this page.",
        "",
        row("Model", "Input", *ENGINES),
        row(*["---"] * (2 + len(ENGINES))),
    ]
    failures = []
    for model, results in by_model.items():
        shape = "x".join(map(str, results[ENGINES[0]].inputs["input"].shape))
        lines.append(row(f"`{model}`", shape, *(cell(results[engine]) for engine in ENGINES)))
        failures += [
            f"- `{model}` on {r.engine}: {r.reason}" for r in results.values() if r.status != "ok"
        ]
    if failures:
        lines += ["", "## Why a cell fails", "", *failures]
    lines += ["", "## Versions", "", f"Run on {machine.cpu}, {machine.os}.", ""]
    lines += [row("Engine", "Version", "Converter"), row("---", "---", "---")]
    lines += [row(e, first[e].engine_version or "", first[e].converter or "none") for e in ENGINES]
    return "\n".join(lines) + "\n"


def main():
    runs = {model: measure(model) for model in SUITE}
    working = sum(result.status == "ok" for run in runs.values() for result in run.results)
    PAGE.write_text(page(runs, working), encoding="utf-8")
    return 0 if working >= REQUIRED_CELLS else 1


if __name__ == "__main__":
    sys.exit(main())
