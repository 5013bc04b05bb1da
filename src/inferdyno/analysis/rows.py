"""One result for each case, from whatever the journal holds of it."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from inferdyno.analysis.boards import with_board
from inferdyno.analysis.cold_start import cold_start
from inferdyno.analysis.evidence import Evidence, latencies
from inferdyno.analysis.intervals import estimate
from inferdyno.analysis.latency import histogram, latency_figures, timing_notices
from inferdyno.analysis.load import with_load
from inferdyno.analysis.placement import actual, placement_notices
from inferdyno.spec.codes import Code
from inferdyno.spec.results import Copies, Requested, Result, Tensor
from inferdyno.spec.target import Notice
from inferdyno.store.journal import Journal


def _planned(journal: Journal, group: int, index: int) -> Result:
    case = journal.plan.cases[index]
    workload, target = journal.plan.workloads[case.workload], case.target
    ports = workload.source.inputs
    made_notices = case.artifact.notices if case.artifact else ()
    return Result(
        system=journal.manifest.machine.system,
        model=workload.model,
        engine=target.engine,
        requested=Requested(target.device, target.precision or None, target.threads, target.recipe),
        status="skipped",
        reason="Not measured yet.",
        timestamp=journal.manifest.started,
        group=group,
        model_sha256=workload.sha256,
        revision=workload.revision,
        converter=case.artifact.converter if case.artifact else None,
        file_bytes=case.artifact.size_bytes if case.artifact else None,
        weight_bytes=case.artifact.weight_bytes if case.artifact else None,
        quantized=case.artifact.quantized if case.artifact else None,
        fixed_shapes=bool(case.artifact and case.artifact.fixed_shapes),
        engine_version=case.engine_version,
        env=case.environment.name,
        options=target.options,
        operator=workload.operator,
        library=case.library,
        config=workload.config,
        inputs={port.name: Tensor(port.shape or (), port.dtype or "") for port in ports},
        concurrency=target.concurrency,
        batch=workload.batch,
        flops=None if workload.requests and workload.requests.varies else workload.flops,
        bytes_moved=workload.bytes_moved,
        warnings=tuple(dict.fromkeys((*workload.notices, *made_notices))),
        **journal.manifest.origin(workload.commit),
    )


def _with_inspection(row: Result, journal: Journal, index: int) -> Result:
    inspected = journal.inspected[index]
    cpus = len(journal.plan.method.pin) or journal.manifest.machine.logical_cpus
    notices = placement_notices(journal.plan.cases[index], inspected, cpus)
    if inspected.check.passed is None:
        notices.append(Notice(Code.OUTPUTS_UNCHECKED, inspected.check.reason or ""))
    return replace(
        row,
        actual=actual(inspected),
        output_error=inspected.check.error,
        is_reference=journal.plan.cases[index].reference == index,
        load_ms=inspected.load_ns / 1e6,
        first_call_ms=inspected.first_call_ns / 1e6,
        device_ms=inspected.device_ns and inspected.device_ns / 1e6,
        copy_ms=Copies(inspected.put_ns / 1e6, inspected.get_ns / 1e6),
        memory_mib=inspected.memory_mib,
        warnings=(*row.warnings, *notices),
    )


def _with_timing(row: Result, evidence: Evidence, group: int, index: int, alpha: float) -> Result:
    processes = evidence.processes(group, index)
    calls = np.concatenate([part for times in processes for part in evidence.timed_calls_ms(times)])
    sample = latencies(evidence.replicates(group), index)
    typical = estimate(sample.logs, alpha)
    return replace(
        row,
        status="ok",
        reason=None,
        latency_ms=latency_figures(typical, calls),
        histogram=histogram(calls),
        gflops=row.flops / typical.value / 1e6 if row.flops else None,
        processes=len(sample.logs),
        calls=len(calls),
        cold_start_ms=cold_start(evidence, group, index),
        warnings=(*row.warnings, *timing_notices(evidence, group, index)),
    )


def result_row(evidence: Evidence, group: int, index: int, alpha: float) -> Result:
    """A failed case has no time, even if some of its processes were measured."""
    journal = evidence.journal
    row = _planned(journal, group, index)
    if failure := journal.failures.get(index):
        return replace(row, status=failure.status, reason=failure.reason, warnings=())
    if index not in journal.inspected:
        return row
    row = with_board(_with_inspection(row, journal, index), journal, index)
    if evidence.processes(group, index):
        row = with_load(_with_timing(row, evidence, group, index, alpha), evidence, group, index)
    check = journal.inspected[index].check
    return replace(row, status="mismatch", reason=check.reason) if check.passed is False else row
