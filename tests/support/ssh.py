"""A board on the loopback address: an ssh server, a relay before it, and keys of their own.

The product runs the `ssh` on its PATH, which here is the system's with this folder's configuration.
"""

import asyncio
import contextlib
import getpass
import os
import queue
import shlex
import shutil
import socket
import subprocess
import threading
import time

import psutil

LOOPBACK = "127.0.0.1"


def _in_background(function, *arguments):
    threading.Thread(target=function, args=arguments, daemon=True).start()


class Relay(contextlib.AbstractContextManager):
    """A network that can be slow or be cut. `delay_s` is added in each direction."""

    def __init__(self, server_port, delay_s=0.0):
        self._server, self.delay_s = (LOOPBACK, server_port), delay_s
        self._listener = socket.create_server((LOOPBACK, 0))
        self.port, self.bytes_sent = self._listener.getsockname()[1], 0
        self._open, self._silent = [], []
        _in_background(self._accept)

    def __exit__(self, *_):
        self._open.append(self._listener)
        self.cut()

    def cut(self):
        """As when a router resets the connection."""
        while self._open:
            with contextlib.suppress(OSError), self._open.pop() as end:
                end.shutdown(socket.SHUT_RDWR)

    def pull_cable(self):
        """Nothing more passes on the open connections, and neither end is told."""
        self._silent += self._open

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                server = socket.create_connection(self._server)
                self._open += [client, server]
                for source, sink in ((client, server), (server, client)):
                    sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    in_flight = queue.SimpleQueue()
                    _in_background(self._take, source, in_flight, source is client)
                    _in_background(self._give, sink, in_flight)

    def _take(self, source, in_flight, to_server):
        with contextlib.suppress(OSError):
            while data := source.recv(1 << 18):
                self.bytes_sent += to_server and len(data)
                in_flight.put((time.monotonic() + self.delay_s, data))
        in_flight.put((0, b""))

    def _give(self, sink, in_flight):
        with contextlib.suppress(OSError):
            while (packet := in_flight.get())[1]:
                time.sleep(max(0, packet[0] - time.monotonic()))
                if sink not in self._silent:
                    sink.sendall(packet[1])
            if sink not in self._silent:
                sink.shutdown(socket.SHUT_WR)


class Lab:
    """The files of both ends, under one folder."""

    def __init__(self, folder):
        self.folder, self.home = folder, folder / "home"
        self.client_bin, self.board_bin = folder / "client-bin", folder / "board-bin"
        for one in (self.home, self.client_bin, self.board_bin):
            one.mkdir(parents=True)
        for key in ("host_key", "user_key"):
            subprocess.run(
                ["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", folder / key], check=True
            )
        (folder / "known_hosts").write_text(f"board {(folder / 'host_key.pub').read_text()}")
        client = [shutil.which("ssh"), "-F", str(folder / "config")]
        write_program(self.client_bin / "ssh", f'exec {shlex.join(client)} "$@"')
        self.variables = {
            "HOME": str(self.home),
            "PATH": f"{self.board_bin}:/usr/bin:/bin",
            "INFERDYNO_LOCK": str(folder / "board.lock"),
        }

    def configure(self, **ports):
        """Names for these ports. Every name, even an unknown one, leads to the loopback address."""
        hosts = "".join(f"Host {name}\n Port {port}\n" for name, port in ports.items())
        (self.folder / "config").write_text(
            f"{hosts}Host stranger\n HostKeyAlias stranger\n"
            f"Host *\n HostName {LOOPBACK}\n Port {next(iter(ports.values()))}\n"
            f" User {getpass.getuser()}\n HostKeyAlias board\n BatchMode yes\n"
            f" IdentityFile {self.folder}/user_key\n IdentitiesOnly yes\n IdentityAgent none\n"
            f" UserKnownHostsFile {self.folder}/known_hosts\n GlobalKnownHostsFile /dev/null\n"
            " UpdateHostKeys no\n"
        )

    def client_path(self):
        return f"{self.client_bin}{os.pathsep}{os.environ['PATH']}"

    def processes(self):
        """Ours on the board, known by the code that they run."""
        code = str(self.home / ".cache/inferdyno/board/code")
        everyone = psutil.process_iter(["cmdline"])
        return [p for p in everyone if any(w.startswith(code) for w in p.info["cmdline"] or ())]

    def stored(self):
        return sorted(self.home.glob(".cache/inferdyno/board/files/*"))


def write_program(path, script):
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)


@contextlib.contextmanager
def serving(lab):
    """An `asyncssh` server, which needs no account. Gives its port."""
    import asyncssh

    async def pipe(source, write, drain, close):
        with contextlib.suppress(OSError, asyncssh.Error):
            while data := await source.read(1 << 18):
                write(data)
                await drain()
        close()

    async def run(session):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        shell = await asyncio.create_subprocess_shell(
            f"echo Welcome; {session.command}", cwd=lab.home, env=lab.variables, **pipes
        )
        into, out, err = shell.stdin, session.stdout, session.stderr
        feeding = asyncio.create_task(pipe(session.stdin, into.write, into.drain, into.close))
        await asyncio.gather(
            pipe(shell.stdout, out.write, out.drain, bool),
            pipe(shell.stderr, err.write, err.drain, bool),
        )
        session.exit(await shell.wait() & 255)
        await feeding

    async def serve():
        async with asyncssh.listen(
            LOOPBACK,
            0,
            server_host_keys=[lab.folder / "host_key"],
            authorized_client_keys=str(lab.folder / "user_key.pub"),
            process_factory=run,
            encoding=None,
            config=None,
        ) as server:
            stop = asyncio.Event()
            started.put((server.get_port(), asyncio.get_running_loop(), stop))
            await stop.wait()

    started = queue.SimpleQueue()
    _in_background(asyncio.run, serve())
    port, loop, stop = started.get(timeout=30)
    try:
        yield port
    finally:
        loop.call_soon_threadsafe(stop.set)
