"""The first program on a board, which is sent as text. It gets our code, and becomes the agent."""

import io
import os
import shutil
import signal
import sys
import tempfile
import zipfile

HAS, LACKS = b"inferdyno has its code\n", b"inferdyno lacks its code\n"
SILENCE_S = 4
"""A connection that brings nothing for this long is taken for cut."""


def _receive(size: int) -> bytes:
    data = b""
    while len(data) < size:
        signal.alarm(SILENCE_S)
        if not (more := os.read(0, size - len(data))):
            sys.exit(1)
        data += more
    signal.alarm(0)
    return data


def main(digest: str, size: int) -> None:
    """The code is an archive of that hash and size."""
    if sys.platform != "linux":
        sys.exit("It does not run Linux.")
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    cache = os.path.abspath(os.environ.get("INFERDYNO_CACHE") or os.path.join(caches, "inferdyno"))
    code = os.path.join(cache, "board", "code", digest)
    os.makedirs(os.path.dirname(code), exist_ok=True)
    has_code = os.path.isdir(code)
    os.write(1, b"\n" + (HAS if has_code else LACKS))
    if not has_code:
        archive = zipfile.ZipFile(io.BytesIO(_receive(size)))
        draft = tempfile.mkdtemp(dir=os.path.dirname(code))
        try:
            archive.extractall(draft)
            os.rename(draft, code)
        except OSError:
            shutil.rmtree(draft)
            if not os.path.isdir(code):  # Otherwise another connection was quicker.
                raise
    os.environ["INFERDYNO_CACHE"] = cache
    boot = [os.path.join(code, "inferdyno", "boot.py"), str(os.getppid())]
    agent = "inferdyno.host.boards.agent"
    os.execv(sys.executable, [sys.executable, "-I", "-X", "utf8", *boot, agent])


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
