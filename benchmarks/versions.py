"""Two real ONNX Runtime releases through `compare --env`, beside the bursty neighbour.

The older one is installed into a temporary environment. Exits with 1 on opposite verdicts.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

import tools

import inferdyno
from inferdyno.host.processes import noisy_neighbour
from inferdyno.models.builtin import write_layer_chain


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--old", default="1.19.2")
    parser.add_argument("--trials", type=int, default=5)
    arguments = parser.parse_args()
    verdicts = set()
    tools.print_machine()
    tools.print_header("Base", "Candidate", "Ratio", "Verdict", "Time")
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["INFERDYNO_ENVS"] = scratch
        old = inferdyno.env_add(f"onnxruntime=={arguments.old}").name
        command = ("compare", write_layer_chain(20, Path(scratch)), "--env", old, "default")
        for seed in range(arguments.trials):
            with noisy_neighbour("bursty", seed):
                document, seconds = tools.timed(tools.inferdyno_json, *command, "--seed", seed)
            (comparison,) = document["comparisons"]
            verdicts.add(comparison["verdict"])
            tools.print_row(
                *(row["engine_version"] for row in document["results"]),
                "{ratio:.3f} ({low:.3f} to {high:.3f})".format(**comparison),
                comparison["verdict"],
                f"{seconds:.0f} s",
            )
    return int({"slower", "faster"} <= verdicts)


if __name__ == "__main__":
    sys.exit(main())
