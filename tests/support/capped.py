"""Runs command lines under caps on memory and processor time, and prints what each said.

python capped.py '{"name": ["run", ...], ...}'
"""

import contextlib
import io
import json
import resource
import sys

import psutil

import inferdyno
from inferdyno.cli.main import call

SPARE_BYTES = 512 << 20
CPU_S = 60


def main():
    for name in inferdyno.__all__:  # Libraries reserve address space that they never use.
        getattr(inferdyno, name)
    import cv2  # noqa: F401

    resource.setrlimit(resource.RLIMIT_CPU, (CPU_S, CPU_S))
    answers = {}
    for name, words in json.loads(sys.argv[1]).items():
        # Each thread that an earlier command started has left 64 MiB reserved.
        cap = psutil.Process().memory_info().vms + SPARE_BYTES
        resource.setrlimit(resource.RLIMIT_AS, (cap, resource.getrlimit(resource.RLIMIT_AS)[1]))
        with contextlib.redirect_stderr(io.StringIO()) as said, contextlib.redirect_stdout(said):
            status = call(words)
        answers[name] = status, " ".join(said.getvalue().split())
    print(json.dumps(answers))


if __name__ == "__main__":
    main()
