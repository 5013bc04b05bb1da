"""Requests and replies, across the pipe and to their handlers."""

import enum
import inspect
import math
import sys
from dataclasses import FrozenInstanceError, dataclass, replace

import pytest
from support.engine_models import run_in

from inferdyno.host.workers import WorkerError, conformed
from inferdyno.spec import messages
from inferdyno.spec.messages import CpuLimits, LoadCase, Turn, decode, encode
from inferdyno.spec.target import Device, EngineInfo, Kernel, Notice, Target
from inferdyno.spec.workload import Artifact, Port
from inferdyno.worker.main import CASE_HANDLERS, HANDLERS, resolve


def test_a_request_arrives_as_it_was_sent():
    ports = (Port("x", (1, 3), "int8", 0.5, -1, (1, 0)), Port("scalar", ()), Port("unknown"))
    artifact = Artifact("mod\u00e8le\udcff\n.onnx", "onnx", "fp32", ports)
    target = Target("a", options={"dict": "1", "target.Target": "2"})
    request = LoadCase("model", target, artifact, ports, ("x.npy",), CpuLimits(1.5))
    line = encode(request)
    assert (decode(line), line.isascii(), "\n" in line) == (request, True, False)
    assert type(decode(line).limits) is CpuLimits


def test_a_request_is_a_frozen_dataclass():
    request = messages.TimeSlice(1, 2, budget_ns=3)
    assert replace(request, calls=5) == messages.TimeSlice(1, 5, 3) != request
    with pytest.raises(FrozenInstanceError):
        request.calls = 5


def test_lists_come_back_as_tuples_and_named_replies_keep_their_names():
    turn, (nested,) = decode(encode([Turn(1, 2, 3, math.inf, False), [[{"a": [None]}]]]))
    assert (turn.median_ns, turn.lost_share, nested) == (3, math.inf, ({"a": (None,)},))


def test_a_plugins_own_types_arrive_as_ours():
    class Code(str, enum.Enum):  # noqa: UP042
        SLOW = "slow"

    @dataclass(frozen=True)
    class Detailed(Notice):
        detail: object = sys

    assert decode(encode(Detailed(Code.SLOW, "It is slow."))) == Notice("slow", "It is slow.")


def test_only_records_cross_the_pipe():
    with pytest.raises(TypeError):
        encode({1, 2})
    for name in ("encode", "TypeVar"):
        with pytest.raises(TypeError, match="is no record"):
            decode(f'{{"messages.{name}": ["x"]}}')


def test_every_request_has_one_handler_which_is_written_for_it():
    routed = [*HANDLERS, *CASE_HANDLERS, LoadCase, messages.Unload]
    assert sorted(routed, key=str) == sorted(messages.Request.__subclasses__(), key=str)
    for table, arguments in ((HANDLERS, 1), (CASE_HANDLERS, 2)):
        for request, handler in table.items():
            taken = [p.annotation for p in inspect.signature(resolve(handler)).parameters.values()]
            assert (len(taken), taken[-1].removeprefix("messages.")) == (
                arguments,
                request.__name__,
            )


def test_a_worker_starts_without_its_handlers():
    script = "import sys, inferdyno.worker.main\nprint(*sys.modules)"
    imported = set(run_in(sys.executable, "-c", script).split())
    assert not imported & {"numpy", "inferdyno.worker.session", "inferdyno.spec.workload"}


def test_a_plugins_lookalikes_become_ours_and_a_wrong_type_fails_its_case():
    @dataclass
    class Own:
        name: str

    info = decode(encode(EngineInfo("1", [Own("cpu"), {"name": "npu"}])))
    assert conformed(info, EngineInfo) == EngineInfo("1", (Device("cpu"), Device("npu")))
    with pytest.raises(WorkerError, match="wrong type"):
        conformed(Kernel("a", "Conv", "cpu", "fp32", 2.5), Kernel)
