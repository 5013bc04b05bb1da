"""The pass in which each case runs alone under hardware counters. Its times are never used."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

from inferdyno.host.processes import Child
from inferdyno.host.workers import WorkerError
from inferdyno.runner.hooks import PassContext
from inferdyno.spec.convolutions import Counted
from inferdyno.spec.counters import (
    NCU,
    NCU_DURATION,
    NVPROF,
    PERF,
    PERF_EVENTS,
    counters_on,
    tool_names,
)
from inferdyno.spec.messages import CountEvents, encode
from inferdyno.spec.plan import Progress
from inferdyno.spec.profiles import KernelTime

_GPU_CALLS = 3
_USUAL_FOLDER = "/usr/local/cuda/bin"
_FLAGS = {
    # Left to itself ncu locks the clocks, and they stay locked if it is killed.
    NCU: ("--csv", "--page", "raw", "--print-units", "base", "--clock-control", "none"),
    NVPROF: ("--csv",),
}
_HAS_COUNTERS = {NCU: "Kernel Name", NVPROF: "Metric Name"}
_DENIALS = ("ERR_NVGPUCTRPERM", "not have permission", "Insufficient privileges")
_DENIED = (
    "Reading the GPU's counters is not permitted. Run as root, or have an administrator set "
    "NVreg_RestrictProfilingToAdminUsers=0; a Jetson needs root."
)
_NO_TOOL = "Neither ncu nor nvprof was found. Install Nsight Compute, or add it to PATH."


def _log(work: PassContext, index: int, tool: str) -> Path:
    plan = work.writer.journal.plan
    case = plan.cases[index]
    folder = work.writer.logs / "metrics" / (case.library or case.target.engine)
    folder.mkdir(parents=True, exist_ok=True)
    return folder / f"{tool}_{plan.workload_of(index).model}_case-{index}.txt"


def _inside(work: PassContext, log: Path) -> str:
    return log.relative_to(work.writer.path).as_posix()


def _count_on_cpu(work: PassContext, index: int, counters: list[str]) -> Counted:
    events = {name: PERF_EVENTS[name] for name in tool_names(PERF, counters)}
    with work.alone(index) as handle:
        reply = handle.ask(CountEvents(events))
    (log := _log(work, index, PERF)).write_text(json.dumps(reply._asdict()))
    # An event that shares a counter with others is counted for only part of the time.
    values: dict[str, float | str] = {
        name: value * wanted_ns / counted_ns / reply.calls
        for name, (value, wanted_ns, counted_ns) in reply.readings.items()
        if counted_ns
    }
    kernels = (KernelTime("call", counters=values, count=1),) if values else ()
    return Counted(index, PERF, _inside(work, log), 1, kernels, reply.problem)


def _launch(work: PassContext, index: int, command: list[str], printed: Path) -> str | None:
    """Returns what went wrong, if anything."""
    plan = work.writer.journal.plan
    arguments = [encode(work.pool.load_request(index)), str(_GPU_CALLS), *command]
    python, timeout_s = plan.cases[index].environment.python, plan.method.case_timeout_s
    with (
        printed.open("wb") as stream,
        Child(python, "inferdyno.worker.gpu_counters", arguments, log=stream) as child,
    ):
        try:
            status = child.process.wait(timeout_s)
        except subprocess.TimeoutExpired:
            return f"took over {timeout_s:g} s. If it needs longer, raise --case-timeout."
    return f"{child.describe_exit()}. See {_inside(work, printed)}." if status else None


def _count_on_gpu(
    work: PassContext, index: int, counters: list[str], tools: dict[str, str]
) -> Counted:
    """No GPU is served by both tools, so the first that works is moved to the front."""
    attempts = []
    for tool, program in list(tools.items()):
        log = _log(work, index, tool)
        log.unlink(missing_ok=True)
        printed = log.with_suffix(".log")
        names = [*tool_names(tool, counters), *([NCU_DURATION] if tool == NCU else [])]
        command = [program, *_FLAGS[tool], "--profile-from-start", "off"]
        command += ["--log-file", str(log).replace("%", "%%"), "--metrics", ",".join(names)]
        fault = _launch(work, index, command, printed)
        text = "".join(file.read_text(errors="replace") for file in (log, printed) if file.exists())
        kept = _inside(work, log if log.exists() else printed)
        if any(denial in text for denial in _DENIALS):
            return Counted(index, tool, kept, _GPU_CALLS, (), _DENIED)
        attempts.append(Counted(index, tool, kept, _GPU_CALLS, None, fault and f"{tool} {fault}"))
        if _HAS_COUNTERS[tool] in text:
            for other in set(tools) - {tool}:
                tools[other] = tools.pop(other)
            return attempts[-1]
    return attempts[0] if attempts else Counted(index, kernels=(), problem=_NO_TOOL)


def _gpu_tools() -> dict[str, str]:
    path = os.pathsep.join((os.environ.get("PATH", ""), _USUAL_FOLDER))
    return {tool: found for tool in _FLAGS if (found := shutil.which(tool, path=path))}


def count_cases(work: PassContext) -> None:
    """Does nothing unless the plan asks for it. The GPU tools' logs are kept, not read."""
    journal, plan = work.writer.journal, work.writer.journal.plan
    if not plan.method.counters:
        return
    done, tools = {event.case for event in journal.events(Counted)}, _gpu_tools()
    hopeless: dict[str, Counted] = {}
    for index in (index for index in journal.sound_cases() if index not in done):
        case = plan.cases[index]
        device, model = case.target.device, plan.workload_of(index).model
        if not (counters := counters_on(device, plan.method.counters)):
            continue
        work.report(Progress(f"Counting {model} on {case.library or case.target.engine}"))
        try:
            if device in hopeless:
                counted = replace(hopeless[device], case=index)
            elif device == "cpu":
                counted = _count_on_cpu(work, index, counters)
            else:
                counted = _count_on_gpu(work, index, counters, tools)
            if counted.kernels == () and counted.problem:
                hopeless[device] = counted
        except WorkerError as error:
            counted = Counted(index, kernels=(), problem=error.failure.reason)
        work.writer.append(counted)
    work.pool.end_pass()
