"""A program that passes its input on to ssh in packets, with an empty one in each idle second.

The agent ends when they stop, since a pulled cable tells its ssh server nothing. A thread would not
do: a library that reads a large model holds the interpreter for longer than the agent waits.
"""

import contextlib
import os
import queue
import sys
import threading

_IDLE_S = 1.0
_PACKET_BYTES = 1 << 16


def main() -> None:
    """Until its input ends, or ssh does."""
    waiting: queue.Queue[bytes | None] = queue.Queue(16)

    def read() -> None:
        while data := os.read(0, _PACKET_BYTES):
            waiting.put(data)
        waiting.put(None)

    threading.Thread(target=read, daemon=True).start()
    with contextlib.suppress(OSError):
        while True:
            try:
                data = waiting.get(timeout=_IDLE_S)
            except queue.Empty:
                data = b""
            if data is None:
                break
            sys.stdout.buffer.write(len(data).to_bytes(4, "big") + data)
            sys.stdout.buffer.flush()
    os._exit(0)


if __name__ == "__main__":
    main()
