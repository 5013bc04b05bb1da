"""Input past each limit in docs/formats.md gets one message, within caps on memory and time."""

import gzip
import json
import shutil
import struct
import subprocess
import sys
import tarfile
import zipfile
import zlib
from pathlib import Path

import pytest
from support.engine_models import write_onnx
from support.labelled import colour_model, write_images
from support.profile_files import node_event
from support.reports import HEADER

from inferdyno import UsageError
from inferdyno.datasets.archives import unpack
from inferdyno.features.conv.readers.logs import find_logs
from inferdyno.features.profile.readers import read_profile

CAPPED = Path(__file__).parents[1] / "support/capped.py"
GIB = 1 << 30
EVENT = b'[{"ph": "X", "args": '
LIMITS = {
    "run free.onnx --shape x=100000x1000000": "of memory is free",
    "run large.onnx": "no ONNX file is over 2 GB",
    "report large.csv": "over 128 MiB, the limit for a table",
    "eval m.onnx --data long.csv": "over 2,000,000 lines",
    "conv train long.csv": "over 200,000 lines",
    "profile large.txt": "over 256 MiB",
    "profile zeros.gz": "over 256 MiB",
    "profile deep.trace": "over 64 levels",
    "profile event.gz": "an event in it has over 4 MiB",
    "pipeline --config large.json": "over 4 MiB",
    "pipeline --config /dev/zero": "over 4 MiB",
    "pipeline --scenarios deep.json": "over 64 levels",
    "pipeline --scenarios many.json": "the limit is 500",
    "pipeline --model m.onnx --images set --annotations large.json": "over 1,024 MiB",
    "pipeline --model m.onnx --images large.png": "over 256 MiB",
    "pipeline --model m.onnx --images wide/0": "over 120,000,000 pixels",
    "pipeline --model m.onnx --images set --concurrency 65": "1 to 64",
    "eval m.onnx --data wide": "over 120,000,000 pixels",
    "eval m.onnx --data bomb.tar.gz": "over 200 times its own size",
    "eval m.onnx --data bomb.zip": "over 200 times its own size",
    "eval m.onnx --data name.tar.gz": "a header in it has over 1 MiB",
    "report bomb.tar.gz": "over 200 times its own size",
    "ops --grid large.json": "over 4 MiB",
    "ops --grid deep.toml": "over 64 levels",
    "ops --grid many.toml": "over 10,000 shapes",
    "conv pick large.json 8_8_8_3": "over 4 MiB",
    "conv pick tall.json 8_8_8_3": "more than 40 questions deep",
    "conv sweep many.csv": "the limit is 10,000",
    "run m.onnx --threads 1025": "1 to 1,024",
    "run m.onnx --concurrency 257": "1 to 256",
}


def sparse(name, start, size=3 * GIB):
    """It takes no room on disk."""
    with open(name, "wb") as file:
        file.write(start)
        file.truncate(size)


def gzipped(name, start, filler):
    """`start`, and then 1 GiB."""
    Path(name).write_bytes(gzip.compress(start) + gzip.compress(filler * (1 << 20)) * 1024)


def png_claiming(side):
    def chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0))
    return b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", zlib.compress(bytes(1000)))


def write_archives():
    for name, kind in (("bomb", tarfile.REGTYPE), ("name", tarfile.GNUTYPE_LONGNAME)):
        member = tarfile.TarInfo("zeros")
        member.size, member.type = GIB, kind
        gzipped(f"{name}.tar.gz", member.tobuf(tarfile.GNU_FORMAT), b"\0")
    with zipfile.ZipFile("bomb.zip", "w") as archive:
        archive.writestr("zeros", "")
        archive.infolist()[0].file_size = GIB


def write_files():
    write_onnx(Path("free.onnx"), "g (float[a,b] x) => (float[a,b] y) { y = Relu(x) }")
    sparse("large.onnx", colour_model(Path("m.onnx")).read_bytes())
    sparse("large.csv", f"{HEADER}\n".encode() * 1000)
    sparse("large.txt", b"==7== Profiling result:\n" * 3000)
    sparse("large.json", b"{")
    sparse("large.png", png_claiming(8))
    gzipped("zeros.gz", b"", b"0")
    gzipped("event.gz", EVENT + b'"', b"x")
    write_archives()
    write_images(Path("set"))
    Path("wide/0").mkdir(parents=True)
    Path("wide/0/a.png").write_bytes(png_claiming(11_000))
    Path("wide/0/b.png").write_bytes(png_claiming(100_000))
    tall = "a"
    for _ in range(41):
        tall = {"feature": "C", "threshold": 1, "le": "a", "gt": tall}
    entry = (
        f'[[shapes]]\noperator = "relu"\nsize = {[*range(1, 101)]}\nbatch = {[*range(1, 101)]}\n'
    )
    texts = {
        "long.csv": "rel_path,label,C,HW,K,RS\n" + "a,0\n" * 8_000_000,
        "many.csv": "C,HW,K,RS\n" + "".join(f"{size},8,8,3\n" for size in range(1, 10_002)),
        "deep.trace": EVENT.decode() + "[" * 1_000_000,
        "deep.json": "[" * 1_000_000,
        "deep.toml": "a = " + "[" * 1_000_000,
        "tall.json": json.dumps(tall),
        "many.json": json.dumps([{}] * 100_000),
        "many.toml": "format = 1\n" + entry * 500,
    }
    for name, text in texts.items():
        Path(name).write_text(text)


@pytest.mark.skipif(sys.platform != "linux", reason="needs a cap on address space")
def test_each_limit_refuses_within_half_a_gibibyte(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_files()
    commands = json.dumps({line: line.split() for line in LIMITS})
    child = subprocess.run([sys.executable, "-P", CAPPED, commands], capture_output=True, text=True)
    assert child.returncode == 0, child.stderr
    answers = json.loads(child.stdout)
    assert {
        line: answers[line]
        for line, message in LIMITS.items()
        if answers[line][0] != 2 or message not in answers[line][1]
    } == {}
    assert not Path("inferdyno-runs").exists()


@pytest.mark.parametrize("kind", ["tar", "zip"])
def test_folders_count_among_an_archives_members(tmp_path, monkeypatch, kind):
    monkeypatch.setattr("inferdyno.datasets.archives.MOST_MEMBERS", 3)
    write_images(tmp_path / "set", each=0)
    archive = Path(shutil.make_archive(tmp_path / "a", kind, tmp_path, "set"))
    with pytest.raises(UsageError, match="over 3 files and folders"):
        unpack(archive, tmp_path / "set")


def test_brackets_and_quotes_in_a_traces_names_are_not_nesting(tmp_path):
    names = ['[{\\"[' * 20_000, "\\"]
    events = [node_event(name, "Add", 10 * n, 5) for n, name in enumerate(names * 3)]
    (tmp_path / "trace").write_text(json.dumps(events))
    assert [kernel.name for kernel in read_profile(tmp_path / "trace").kernels] == names


def test_too_many_logs_are_refused_before_any_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr("inferdyno.features.conv.readers.logs._MOST_LOGS", 1)
    for size in (8, 9):
        (tmp_path / f"nvprof_comp_{size}_8_8_1.txt").touch()
    with pytest.raises(UsageError, match="over 1 logs"):
        find_logs(tmp_path)
