"""The system's `ssh`, with our agent at its other end."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import io
import queue
import shlex
import signal
import subprocess
import sys
import tempfile
import threading
import zipfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any

from inferdyno.host.boards.frames import READY, read_frame, write_frame
from inferdyno.host.boards.loader import HAS, LACKS
from inferdyno.spec.boards import read_address
from inferdyno.spec.errors import UsageError

_HERE = Path(__file__).resolve().parent
_PACKAGE = _HERE.parent.parent
_SENT = (
    "*.py",
    *(f"{n}/**/*.py" for n in ("spec", "engines", "stages", "worker", "host", "runner")),
)
_OPTIONS = (
    "ConnectTimeout=30", "ServerAliveInterval=3", "ServerAliveCountMax=4", "RemoteCommand=none",
    "ClearAllForwardings=yes",
)  # fmt: skip
_NO_PYTHON = b"inferdyno finds no Python\n"
_SCRIPT = """\
for python in {pythons}; do
  if "$python" -c 'import sys; sys.exit(sys.version_info < (3, 8))' </dev/null >/dev/null 2>&1; then
    exec "$python" -I -c {loader} {digest} {size}
  fi
done; echo; echo {none}; exit
"""
_SSH_FAILED = 255
_CLOSE_S, _WAKE_S = 5.0, 0.5


class ConnectionLostError(UsageError):
    """Never a case's failure, which would not be tried again."""

    def kept_in(self, folder: Path) -> ConnectionLostError:
        """With how to resume that run, in place of any earlier advice. Raise it from this one."""
        first = self.__cause__ or self
        resume = shlex.join(["--resume", "--run-dir", str(folder)])
        return ConnectionLostError(f"{first} What was measured is kept: add {resume}")


@functools.cache
def _code() -> bytes:
    """The same bytes for the same sources."""
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for path in sorted(path for pattern in _SENT for path in _PACKAGE.glob(pattern)):
            name = zipfile.ZipInfo(f"inferdyno/{path.relative_to(_PACKAGE).as_posix()}")
            archive.writestr(name, path.read_bytes(), zipfile.ZIP_DEFLATED, 1)
    return packed.getvalue()


def _script(envs: Sequence[str]) -> bytes:
    """For `sh` to read. As a command it would first pass through a login shell of any kind."""
    pythons = []
    for name in envs:
        path = name if name.startswith("/") else f"./{name.removeprefix('~/')}"
        pythons += [f"{path}/bin/python", path, *([] if "/" in name or name[:1] == "-" else [name])]
    text = _SCRIPT.format(
        pythons=shlex.join(["python3", *pythons]),
        loader=shlex.quote((_HERE / "loader.py").read_text()),
        digest=hashlib.sha256(_code()).hexdigest()[:32],
        size=len(_code()),
        none=_NO_PYTHON.decode().strip(),
    )
    return text.encode(errors="surrogateescape")


def ssh_command(address: str) -> list[str]:
    """Host keys, identities and jump hosts are left to the user's configuration."""
    user, host, port = read_address(address)
    options = [word for option in _OPTIONS for word in ("-o", option)]
    named = [*(["-l", user] if user else []), *(["-p", str(port)] if port else [])]
    return ["ssh", "-T", *options, *named, "--", host, "sh"]


def _spawn(command: list[str], **streams: Any) -> subprocess.Popen[bytes]:
    """Deaf to Ctrl-C, which may only end a watch; but on our terminal, where ssh asks things."""
    if sys.platform == "win32":
        return subprocess.Popen(
            command, creationflags=subprocess.CREATE_NEW_PROCESS_GROUP, **streams
        )
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        return subprocess.Popen(command, **streams)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _end(process: subprocess.Popen[bytes], patience_s: float) -> None:
    assert process.stdin is not None
    if not patience_s:
        process.terminate()
    with contextlib.suppress(OSError):
        process.stdin.close()
    try:
        process.wait(patience_s or _CLOSE_S)
    except subprocess.TimeoutExpired:
        process.kill()
        process.wait()


class Link:
    """Frames to and from the agent."""

    def __init__(self, address: str, ssh: subprocess.Popen[bytes], said: IO[bytes]) -> None:
        self._address, self._ssh, self._said = address, ssh, said
        self._frames: queue.SimpleQueue[tuple[bytes, bytes] | None] = queue.SimpleQueue()
        self._pulse: subprocess.Popen[bytes] | None = None
        self._listener = threading.Thread(target=self._listen, daemon=True)
        self._is_sound = True

    def _last_words(self) -> str:
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._ssh.wait(_WAKE_S)
        self._said.seek(0)
        last = self._said.read().decode(errors="replace").strip().splitlines()[-1:]
        return "".join(filter(str.isprintable, "".join(last)))[:300].rstrip(".")

    def _await(self, *lines: bytes) -> bytes:
        """Whatever comes before one of them was printed by a login script."""
        assert self._ssh.stdout is not None
        for line in self._ssh.stdout:
            if line in lines:
                return line
        cause = self._last_words() or "it closed the connection"
        if self._ssh.returncode == _SSH_FAILED:
            words = ssh_command(self._address)
            by_hand = shlex.join(["ssh", *words[2 + 2 * len(_OPTIONS) : -3], words[-2]])
            raise UsageError(
                f"Cannot reach {self._address}: {cause}. Check that `{by_hand}` works."
            )
        raise UsageError(
            f"{self._address} cannot run workers: {cause}. A board needs Linux, a shell, "
            "Python 3.8 or newer, and room in ~/.cache."
        )

    def start(self, envs: Sequence[str]) -> None:
        """Start the agent, in `python3` or else the first of these that is new enough."""
        to_ssh = self._ssh.stdin
        assert to_ssh is not None

        def send(data: bytes) -> None:
            with contextlib.suppress(OSError):  # The next read gives the cause.
                to_ssh.write(data)
                to_ssh.flush()

        send(_script(envs))
        if (answer := self._await(HAS, LACKS, _NO_PYTHON)) == _NO_PYTHON:
            raise UsageError(
                f"{self._address} has no Python 3.8 or newer as {' or '.join(['python3', *envs])}. "
                "Install one there, or give its path with --env."
            )
        if answer == LACKS:
            send(_code())
        pulse = [sys.executable, "-I", "-S", str(_HERE / "pulse.py")]
        self._pulse = _spawn(pulse, stdin=subprocess.PIPE, stdout=to_ssh)
        self._await(READY)
        self._listener.start()

    def _listen(self) -> None:
        assert self._ssh.stdout is not None
        with contextlib.suppress(EOFError, OSError), self._ssh.stdout:
            while True:
                self._frames.put(read_frame(self._ssh.stdout))
        self._frames.put(None)
        if self._pulse:
            self._pulse.kill()  # A write to it would otherwise wait for ever.

    def send(self, head: str, body: bytes = b"") -> None:
        """What is sent after the connection has gone is dropped, and `receive` says so."""
        assert self._pulse is not None
        assert self._pulse.stdin is not None
        if self._is_sound:
            self._is_sound = False  # Half a frame, after Ctrl-C, spoils all that follow it.
            with contextlib.suppress(OSError):
                write_frame(self._pulse.stdin, head, body)
                self._is_sound = True

    def receive(self) -> tuple[bytes, bytes]:
        """Blocks until the agent sends a frame. Raises ConnectionLostError once ssh gives up."""
        while self._is_sound:
            with contextlib.suppress(queue.Empty):  # Windows cannot interrupt an endless wait.
                if frame := self._frames.get(timeout=_WAKE_S):
                    return frame
                self._is_sound = False
        cause = self._last_words()
        raise ConnectionLostError(
            f"The connection to {self._address} was lost{cause and ': '}{cause}."
        )

    def close(self) -> None:
        """The agent ends with its input, and its workers with it."""
        patience_s = _CLOSE_S if self._pulse and self._is_sound else 0
        if self._pulse:
            _end(self._pulse, patience_s)
        _end(self._ssh, patience_s)
        if self._ssh.stdout and self._listener.ident is None:
            self._ssh.stdout.close()


@contextlib.contextmanager
def open_link(address: str, envs: Sequence[str]) -> Iterator[Link]:
    """Raises UsageError. It has no deadline, since ssh may be asking for a password."""
    with tempfile.TemporaryFile("a+b") as said:
        try:
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
            ssh = _spawn(ssh_command(address), **pipes, stderr=said)
        except FileNotFoundError:
            raise UsageError("--on needs the program ssh. Install OpenSSH's client.") from None
        with contextlib.closing(Link(address, ssh, said)) as link:
            link.start(envs)
            yield link
