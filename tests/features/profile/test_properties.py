"""What holds for any profile and any damage, on seeded random inputs."""

import csv
import io
import json
import random
import re
import string
from dataclasses import asdict, replace

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from rich.console import Console
from support.profile_files import SAMPLES, node_event, run_event

from inferdyno.features.profile.readers import read_profile
from inferdyno.features.profile.render.exports import CSV, TABLE, TRACE, write_profile_files
from inferdyno.features.profile.render.section import section
from inferdyno.features.profile.render.terminal import show_profiles
from inferdyno.spec.errors import UsageError
from inferdyno.spec.profiles import KernelTime, assemble
from inferdyno.spec.results import Run

AWKWARD = ("Sum", "Total", "----------", "=1+1", "'=x", 'a,"b"', "drp", "Name", "x: y", "名")
words = st.sampled_from(AWKWARD) | st.text(string.printable[:94], min_size=1, max_size=9)
kernels = st.builds(
    KernelTime,
    name=words,
    op=st.none() | words,
    device=st.sampled_from(["cpu", "cuda", "cuda:1", "xnnpack", "drp-ai", None]),
    ms=st.integers(0, 10**9).map(lambda n: n / 1e5),
    nodes=st.lists(st.text(max_size=5), max_size=3).map(tuple),
    counters=st.dictionaries(words, st.floats(-1e12, 1e12), max_size=2),
    count=st.none() | st.integers(1, 10**6),
    shapes=st.none() | words,
    precision=st.sampled_from([None, "fp32", "int8"]),
    flops=st.none() | st.integers(1, 10**13),
    added=st.booleans(),
)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("profiles")


def read(folder, content):
    path = folder / "file"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_profile(path)


def essentials(profile):
    return [
        replace(kernel, ms=round(kernel.ms, 6), share=None, gflops=None)
        for kernel in profile.kernels
    ]


@settings(phases=[Phase.generate])  # Shrinking a failure here takes minutes.
@given(st.lists(kernels, min_size=1, max_size=6), st.sampled_from(["log", "inference"]))
def test_every_export_reads_back(folder, rows, per):
    profile = assemble("model", "onnxruntime", rows, per=per)
    write_profile_files(Run((), str(folder), profiles=(profile,)))
    for name in (CSV, TRACE, TABLE):
        found = read_profile(folder / name)
        expected = essentials(profile)
        if name == TABLE:
            expected = [replace(kernel, nodes=(), counters={}) for kernel in expected]
        assert (essentials(found), found.per, found.source) == (expected, per, "onnxruntime")
    cells = [
        cell for row in csv.reader(io.StringIO((folder / CSV).read_text("utf-8"))) for cell in row
    ]
    assert not [cell for cell in cells if re.match(r"[=+@]|-\D", cell)]


@given(
    st.lists(st.integers(0, 10**10), min_size=1, max_size=8),
    st.permutations(["Duration (us)", "Percent", "Count", "Device", "Argument Shapes"]),
    st.sampled_from([("", "."), (",", "."), (".", ","), (" ", ",")]),
)
def test_a_tvm_table_adds_up_in_any_column_order_and_locale(folder, hundredths, columns, marks):
    def spelled(number):
        return f"{number / 100:,.2f}".translate({ord(","): marks[0], ord("."): marks[1]})

    rows = [
        {"Name": f"fused_{n}", "Duration (us)": spelled(time), "Count": "1", "Device": "cpu0"}
        for n, time in enumerate(hundredths)
    ]
    rows = [{"Name": "Name", **{column: column for column in columns}}, *rows, {"Name": "-" * 10}]
    rows.append({"Name": "Sum", "Duration (us)": spelled(sum(hundredths))})
    lines = (r["Name"].ljust(12) + "".join(r.get(c, "").rjust(20) for c in columns) for r in rows)
    profile = read(folder, "\n".join(lines))
    assert (profile.total_ms, profile.warnings) == (pytest.approx(sum(hundredths) / 1e5), ())


graphs = st.recursive(
    st.tuples(st.integers(0, 50), st.just([])),
    lambda inner: st.tuples(st.integers(1, 50), st.lists(inner, max_size=3)),
    max_leaves=12,
)


@given(graphs, st.integers(1, 4), st.randoms(use_true_random=False))
def test_nested_nodes_keep_their_own_time_in_any_order_of_events(folder, graph, inferences, rng):
    events, own = [], {}

    def emit(node, name, start):
        own[name], end = node[0] / 1e3, start + node[0]
        for index, child in enumerate(node[1]):
            end = emit(child, f"{name}/{index}", end)
        events.append(node_event(name, "Loop", start, end - start))
        return end

    for start in range(0, 10_000 * inferences, 10_000):
        events.append(run_event(start, emit(graph, "root", start) - start))
    rng.shuffle(events)
    profile = read(folder, json.dumps(events))
    assert {kernel.name: kernel.ms for kernel in profile.kernels} == pytest.approx(own)


JUNK = (
    *(bytes([byte]) for byte in b'\n",;\t\0\xff\\-.{}([0'),
    *(b"", b"  ", b"nan", b"1e999", b"1e-320", b"9" * 400, b"null", b"true", b"[]"),
    *(b"\\ud800", "²".encode()),
)


def damaged(data, rng):
    for _ in range(rng.randint(1, 3)):
        start, kind = rng.randrange(len(data) + 1), rng.randrange(5)
        lines = data.split(b"\n")
        tokens = list(re.finditer(rb'[\d.]+|"[^"]*"|\w+', data))
        if kind == 0:
            data = data[:start]
        elif kind == 1:
            data = data[:start] + rng.choice(JUNK) + data[start + rng.randrange(9) :]
        elif kind == 2:
            line = lines.pop(rng.randrange(len(lines)))
            for _ in range(rng.randrange(3)):
                lines.insert(rng.randrange(len(lines) + 1), line)
            data = b"\n".join(lines)
        elif tokens:
            token = rng.choice(tokens)
            data = data[: token.start()] + rng.choice(JUNK) + data[token.end() :]
    return data


def check_damaged(folder, data, *, render):
    """Gives whether the file was still read."""
    try:
        profile = read(folder, data)
    except UsageError as error:
        assert str(folder) in str(error)  # noqa: PT017
        return False
    json.dumps(asdict(profile), allow_nan=False, ensure_ascii=False).encode()
    assert all(kernel.ms is None or kernel.ms >= 0 for kernel in profile.kernels)
    assert profile.status == "ok" or (profile.total_ms is None and profile.reason)
    if render:
        run = Run((), str(folder), profiles=(profile,))
        section([run])
        Console(file=io.StringIO()).print(*show_profiles(run))
        write_profile_files(run)
    return True


@pytest.mark.parametrize("kind", SAMPLES)
def test_damage_gives_a_sound_profile_or_a_usage_error(folder, kind):
    rng, data = random.Random(kind), SAMPLES[kind][0].encode()
    outcomes = {check_damaged(folder, damaged(data, rng), render=n % 8 == 0) for n in range(120)}
    assert outcomes == {True, False}
