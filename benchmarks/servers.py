"""`generate --endpoint` on mocks with known delays and faults, and on a real llama-server."""

import argparse
import contextlib
import re
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import urllib3
from tools import CORES, HERE, print_header, print_machine, print_row

import inferdyno

FIRST_MS, TOKEN_MS, NEW = 100, 10, 48
FIRST_WITHIN_MS, TOKEN_WITHIN = 2, 0.01


@contextlib.contextmanager
def running(*command, **streams):
    with subprocess.Popen(list(map(str, command)), **streams) as process:
        try:
            yield process
        finally:
            process.terminate()


def rows_of(*urls, **flags):
    with tempfile.TemporaryDirectory() as folder:
        return inferdyno.generate(
            endpoint=urls, run_dir=Path(folder, "run"), new_tokens=NEW, **flags
        ).results


def errors(row, first_ms=FIRST_MS):
    """Of the first token in ms, and of the time a token as a fraction."""
    own = row.generation
    return own.ttft_ms - first_ms, 1000 / own.decode_tokens_per_s / TOKEN_MS - 1


def is_right(row, first_ms=FIRST_MS):
    first, token = errors(row, first_ms) if row.status == "ok" else (1e9, 1e9)
    return abs(first) <= FIRST_WITHIN_MS and abs(token) <= TOKEN_WITHIN


def is_flagged(row):
    return row.status == "failed" and row.relative is None and row.generation.failed_share > 0


def mocks(url):
    print_header("Streams", "First token, error", "Time a token, error")
    for row in rows_of(url("sound"), concurrency=[1, 32]):
        first, token = errors(row)
        print_row(row.concurrency, f"{first:+.2f} ms", f"{token:+.3%}")
        yield is_right(row)

    def codes(row):
        return [warning.code for warning in row.warnings]

    pitfalls = (
        ("The same prompts in a second run", "prefix-cache", is_right),
        ("A prompt cache that is on by default", "cache-by-default", is_right),
        ("Replies that stop early", "stops-early", is_flagged),
        ("Text that makes more tokens", "splits-words",
         lambda r: is_right(r) and abs(r.generation.served_prompt_tokens - 128) <= 3),
        ("Four tokens a chunk", "chunks",
         lambda r: is_right(r, FIRST_MS + 3 * TOKEN_MS) and "replies-chunked" in codes(r)),
        ("An empty opening chunk", "sound", is_right),
        ("Reasoning before the answer", "reasons",
         lambda r: is_right(r) and abs(r.generation.first_visible_ms - 340) <= FIRST_WITHIN_MS),
        ("An error event under HTTP 200", "error-event", is_flagged),
        ("Half of the requests refused", "refuses", is_flagged),
    )  # fmt: skip
    print_header("Pitfall", "Status", "Right or flagged")
    rows_of(url("prefix-cache"), time=0.01)
    for title, fault, holds in pitfalls:
        (row,) = rows_of(url(fault), time=0.01)
        print_row(title, row.status, "yes" if holds(row) else "NO")
        yield holds(row)


def real(program, model):
    """Against the medians of the server's own log, for the same requests."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    words = (
        "-m",
        model,
        "--host",
        "127.0.0.1",
        "--port",
        port,
        "-t",
        max(1, CORES - 1),
        "-c",
        2048,
    )
    with tempfile.TemporaryFile("w+") as log:
        with running(program, *words, stdout=log, stderr=log):
            waiting = urllib3.Retry(
                total=60, backoff_factor=0.1, backoff_max=1, status_forcelist=[503]
            )
            urllib3.request("GET", f"http://127.0.0.1:{port}/health", retries=waiting)
            (row,) = rows_of(f"http://127.0.0.1:{port}/v1", time=0.01)
            time.sleep(0.2)
        log.seek(0)
        timings = re.findall(r"eval time = +([\d.]+) ms / +(\d+) tokens", log.read())
    pairs = zip(timings[::2], timings[1::2], strict=True)
    whole = [(float(a), int(n), float(b)) for (a, n), (b, made) in pairs if int(made) == NEW]
    whole = whole[-row.generation.replies["good"] :]  # Those before them were untimed.
    first, prompt, later = map(statistics.median, zip(*whole, strict=True))
    own = row.generation
    print_header("llama-server", "Ours", "Its own")
    print_row("Prompt tokens", own.served_prompt_tokens, prompt)
    print_row("First token, ms", f"{own.ttft_ms:.1f}", f"{first:.1f}")
    print_row(
        "Tokens a second", f"{own.decode_tokens_per_s:.2f}", f"{1000 * (NEW - 1) / later:.2f}"
    )
    yield own.served_prompt_tokens == round(prompt)
    yield abs(own.ttft_ms / first - 1) <= 0.03
    yield abs(own.decode_tokens_per_s * later / (1000 * (NEW - 1)) - 1) <= 0.03


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--llama-server", nargs=2, metavar=("PROGRAM", "GGUF"))
    arguments = parser.parse_args()
    print_machine()
    script = HERE.parent / "tests" / "support" / "mock_server.py"
    with running(sys.executable, script, stdout=subprocess.PIPE) as mock:
        port = int(mock.stdout.readline())
        met = [*mocks(lambda fault: f"http://127.0.0.1:{port}/{FIRST_MS}/{TOKEN_MS}/{fault}/v1")]
    if arguments.llama_server:
        met += real(*arguments.llama_server)
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
