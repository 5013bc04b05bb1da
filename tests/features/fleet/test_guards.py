"""What a fleet refuses, with no scheduler and no socket."""

import logging
import socket
import subprocess
import sys
from types import SimpleNamespace

import pytest

import inferdyno
from inferdyno.features.fleet.cluster import agent, chunks, transport
from inferdyno.features.fleet.cluster.jobs import Remote
from inferdyno.features.fleet.cluster.roster import plain_name, roll_call
from inferdyno.features.fleet.cluster.threads import Threads
from inferdyno.features.fleet.cluster.transport import Contact, Link, MachineError
from inferdyno.spec.fleet import Member


@pytest.fixture
def no_network(monkeypatch):
    """Should a guard ever fail, its address still goes nowhere."""

    def refuse(*_, **__):
        pytest.fail("it went as far as the network")

    for name in ("serve", "join", "connect", "local_fleet"):
        monkeypatch.setattr(f"inferdyno.features.fleet.cluster.transport.{name}", refuse)
    for name in ("bind", "connect", "connect_ex"):
        monkeypatch.setattr(socket.socket, name, refuse)
    monkeypatch.setattr(socket, "getaddrinfo", refuse)


@pytest.mark.parametrize("host", ["192.0.2.1", "0.0.0.0", "lab.invalid", "[2001:db8::1]"])
def test_any_address_but_loopback_needs_tls(host, cli, no_network):
    for command in (
        ("serve", "--host", host),
        ("join", host),
        ("join", "127.0.0.1", "--host", host),
        ("status", f"tcp://{host}:8786"),
        ("run", f"{host}:8786", "--", "run"),
    ):
        status, _, err = cli("fleet", *command)
        assert status == 2
        assert "is not a loopback address" in err


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("run -- run", "either the fleet's address, ahead of any flags, or --local"),
        ("run --local 0 -- run", "from 1 to 32"),
        ("run --local 2", "Give the command to run after --"),
        ("run --local 2 -- doctor", "Give the command to run after --"),
        ("run 127.0.0.1 -- doctor", "A fleet runs: run, generate, compare"),
        ("run --local 2 -- run absent.onnx", "absent.onnx does not exist"),
        ("run --local 2 -- run --enginee a", "--enginee"),
        ("run --local 2 -- run --run-dir x", "Put it before the --"),
        ("run --local 2 -- run --on pi", "Put it before the --"),
        ("run --local 2 run absent.onnx --threads 1", "absent.onnx does not exist"),
        ("run --local 2 -- inferdyno run absent.onnx", "absent.onnx does not exist"),
        ("run --local 2 --threads 1 -- run", "cannot take '--threads'"),
        ("run 127.0.0.1 --shard 1/2 -- ops", "cannot take '1/2'"),
        ("run --local 2 --shard -- ops --shard 1/2", "Keep one"),
        ("run --local 2 --send absent -- run", "--send names absent"),
        ("run --local 2 -- ops -o .", "it is a folder"),
        ("run --resume", "no unfinished `fleet run`"),
        ("run --local 1 --run-dir . -- run", "is not empty"),
        ("status http://127.0.0.1", "is no address"),
        ("status 127.0.0.1 --tls .", "lacks ca.pem and client.pem and client.key"),
        ("status 127.0.0.1 --timeout 0.1", "2 seconds or more"),
        ("join 127.0.0.1 --name ../x", "try x"),
        ("serve --host 0.0.0.0 --tls .", "stands for every address"),
    ],
)
def test_bad_input_is_one_message(command, message, cli, model, no_network):
    status, _, err = cli("fleet", *command.split())
    assert (status, err.count("Error:")) == (2, 1)
    assert message in err
    assert list(model.parent.iterdir()) == [model]


def test_a_commands_help_is_shown_here_and_not_sent(cli, model, no_network):
    status, out, _ = cli("fleet", "run", "--local", 2, "--", "conv", "sweep", "--help")
    assert (status, "--metrics" in out, list(model.parent.iterdir())) == (0, True, [model])


def test_an_export_in_a_folder_that_is_sent_is_no_changed_input(model, monkeypatch):
    def unreachable(*_):
        raise inferdyno.UsageError("unreachable")

    def watched(files):
        hashes.append((bundle := chunks.make_bundle(files)).sha256)
        return bundle

    hashes = []
    monkeypatch.setattr("inferdyno.features.fleet.cluster.transport.local_fleet", unreachable)
    monkeypatch.setattr("inferdyno.features.fleet.running.make_bundle", watched)
    for written in ("other.txt", "all.csv", "more.txt"):
        (model.parent / written).write_text(written)
        with pytest.raises(inferdyno.UsageError, match="unreachable"):
            inferdyno.fleet_run(["ops", "-o", "all.csv"], local=1, send=".")
    assert hashes[0] == hashes[1] != hashes[2]


def test_keys_are_private_and_never_overwritten(tmp_path):
    assert len(inferdyno.fleet_init(tmp_path)) == 7
    keys = {path: path.read_bytes() for path in tmp_path.glob("*.key")}
    assert sorted(path.stem for path in keys) == ["client", "scheduler", "worker"]
    assert sys.platform == "win32" or {path.stat().st_mode & 0o777 for path in keys} == {0o600}
    with pytest.raises(inferdyno.UsageError, match="never overwritten"):
        inferdyno.fleet_init(tmp_path)
    assert keys == {path: path.read_bytes() for path in keys}


def fetch(folder, files):
    def ask(worker, op, payload, job, pieces=()):
        return {"files": files}, memoryview(b"x" * sum(size for *_, size in pieces))

    Remote(SimpleNamespace(ask=ask), Member("a", ""), "job", Threads(print)).fetch(folder)


@pytest.mark.parametrize(
    "name", ["../out", "a/../../out", "{tmp}/out", "..\\out", "C:out", "", "a//b", "a\0b"]
)
def test_what_comes_back_cannot_write_outside_its_folder(name, tmp_path):
    folder = tmp_path / "machines" / "a"
    fetch(folder, [("logs/kept", 2), ("empty", 0)])
    with pytest.raises(MachineError, match="not a plain path"):
        fetch(folder, [("fine", 1), (name.format(tmp=tmp_path), 1)])
    files = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    assert files == {folder / "logs/kept": b"xx", folder / "empty": b""}


def test_results_that_cannot_fit_or_make_no_sense_are_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("inferdyno.features.fleet.cluster.jobs.MAX_FILES", 1)
    with pytest.raises(MachineError, match=r"2 files .* more than fit here"):
        fetch(tmp_path / "a", [("one", 1), ("two", 1)])
    with pytest.raises(MachineError, match="more than fit here"):
        fetch(tmp_path / "a", [("huge", 1 << 60)])
    with pytest.raises(MachineError, match="made no sense"):
        fetch(tmp_path / "a", [("negative", -1)])
    assert not list(tmp_path.iterdir())


def test_names_are_folders_and_a_hosts_unnamed_workers_are_one_machine():
    def ask(worker, op):
        if worker == "w5":
            raise ModuleNotFoundError("inferdyno")
        return {"inferdyno": inferdyno.__version__, "dask": "1", "host": "pi"}, b""

    hosts = {"w1": ("a", None), "w2": ("a", None), "w3": ("b", None), "w4": ("b", "../up")}
    contacts = [Contact(w, *rest) for w, rest in {**hosts, "w5": ("c", "bare")}.items()]
    members = roll_call(SimpleNamespace(ask=ask, workers=lambda: contacts), Threads(print), ())
    assert [(m.name, m.address, m.incompatible) for m in members] == [
        ("bare", "w5", True), ("pi", "w1", False), ("pi-2", "w3", False), ("up", "w4", False),
    ]  # fmt: skip
    assert [plain_name(name) for name in ("..", "NUL", "a b/c")] == ["machine", "_NUL", "a-b-c"]


def test_a_wrong_chunk_is_never_kept_and_a_damaged_one_is_sent_again(tmp_path):
    (tmp_path / "f").write_bytes(b"a" * chunks.CHUNK_BYTES * 2 + b"b")
    bundle = chunks.make_bundle({"f": tmp_path / "f"})
    first, last = hashes = list(bundle.spans)
    with pytest.raises(ValueError, match="changed while"):
        chunks.keep(last, b"c")
    assert chunks.missing(hashes) == hashes
    for sha256, span in bundle.spans.items():
        chunks.keep(sha256, span.read())
    chunks.assemble(tmp_path / "copy", bundle.files["f"])
    assert (tmp_path / "copy").read_bytes() == (tmp_path / "f").read_bytes()
    (chunks.chunks_folder() / first).write_bytes(b"rot")
    with pytest.raises(inferdyno.UsageError, match="damaged"):
        chunks.assemble(tmp_path / "copy", bundle.files["f"])
    assert chunks.missing(hashes) == [first]


def test_without_dask_a_fleet_says_what_to_install_and_its_folders_still_read():
    script = """if True:
        import sys
        sys.modules.update(dask=None, distributed=None, cryptography=None)
        import inferdyno.features.report.api
        from inferdyno.cli.main import call
        sys.exit(call(["fleet", "status", "127.0.0.1"]))
    """
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 2
    assert "pip install 'inferdyno[fleet]'" in done.stderr


def test_a_machine_of_the_first_release_is_known_by_the_module_that_it_lacks():
    def call(*_):
        raise Exception("ModuleNotFoundError(\"No module named 'inferdyno.features'\")")

    with pytest.raises(ImportError):
        Link.ask(SimpleNamespace(_loop=SimpleNamespace(call=call), timeout_s=1), "w", "hello")
    assert agent.handle.__module__ == "inferdyno.features.fleet.cluster.agent"


def test_none_of_dasks_loggers_speaks_during_a_session_and_each_is_put_back():
    with transport._session():
        names = [name for name in logging.root.manager.loggerDict if name.startswith("distributed")]
        assert "distributed.client" in names
        assert not [n for n in names if logging.getLogger(n).isEnabledFor(logging.CRITICAL)]
    assert logging.getLogger("distributed.client").isEnabledFor(logging.ERROR)
