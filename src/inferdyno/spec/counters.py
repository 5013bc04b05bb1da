"""Hardware counters: the names that users ask for, and what each tool calls them."""

from __future__ import annotations

from dataclasses import dataclass

PERF, NCU, NVPROF = "perf_event", "ncu", "nvprof"
NCU_DURATION = "gpu__time_duration.sum"
TOTALS = ("inst_issued", "inst_executed", "cycles", "instructions", "cache_misses")
"""These add up over kernels and calls. Every other counter is a ratio or a level."""


@dataclass(frozen=True)
class Formula:
    """`scale * sum(above) / sum(below)`, in a tool's own names."""

    above: tuple[str, ...]
    below: tuple[str, ...] = ()
    scale: float = 1.0


def _one(name: str, scale: float = 1.0) -> Formula:
    return Formula((name,), (), scale)


_ELAPSED, _ACTIVE = "avg.pct_of_peak_sustained_elapsed", "avg.pct_of_peak_sustained_active"
_SECTORS = [f"l1tex__t_sectors_pipe_lsu_mem_global_op_{op}" for op in ("ld", "st", "red", "atom")]

# NVIDIA's table, in section 4.6.3 of the Nsight Compute CLI manual. The scales give nvprof's units:
# occupancy from 0 to 1, utilisation as a level from 0 to 10, and efficiency in percent.
NCU_FORMULAS: dict[str, Formula | None] = {
    "sm_efficiency": _one(f"smsp__cycles_active.{_ELAPSED}"),
    "achieved_occupancy": _one(f"sm__warps_active.{_ACTIVE}", 0.01),
    "warp_execution_efficiency": _one(
        "smsp__thread_inst_executed_per_inst_executed.ratio", 100 / 32
    ),
    "inst_per_warp": _one("smsp__average_inst_executed_per_warp.ratio"),
    "gld_efficiency": _one("smsp__sass_average_data_bytes_per_sector_mem_global_op_ld.pct"),
    "gst_efficiency": _one("smsp__sass_average_data_bytes_per_sector_mem_global_op_st.pct"),
    "shared_efficiency": _one("smsp__sass_average_data_bytes_per_wavefront_mem_shared.pct"),
    "shared_utilization": _one(f"l1tex__data_pipe_lsu_wavefronts_mem_shared.{_ELAPSED}", 0.1),
    "l2_utilization": _one(f"lts__t_sectors.{_ELAPSED}", 0.1),
    "global_hit_rate": Formula(
        tuple(f"{name}_lookup_hit.sum" for name in _SECTORS),
        tuple(f"{name}.sum" for name in _SECTORS),
        100,
    ),
    "tex_cache_hit_rate": _one("l1tex__t_sector_hit_rate.pct"),
    "tex_utilization": None,
    # The table's `smsp__` form is for a quarter of a multiprocessor, and nvprof's for a whole one.
    "ipc": _one("sm__inst_executed.avg.per_cycle_active"),
    "inst_issued": _one("smsp__inst_issued.sum"),
    "inst_executed": _one("smsp__inst_executed.sum"),
    "issue_slot_utilization": _one(f"smsp__issue_active.{_ACTIVE}"),
    "dram_utilization": _one(f"dram__throughput.{_ELAPSED}", 0.1),
}
PERF_FORMULAS: dict[str, Formula | None] = {
    "cycles": _one("cycles"),
    "instructions": _one("instructions"),
    "ipc": Formula(("instructions",), ("cycles",)),
    "cache_misses": _one("cache-misses"),
}
PERF_EVENTS = {"cycles": (0, 0), "instructions": (0, 1), "cache-misses": (0, 3)}
"""The type and the config of each, in linux/perf_event.h."""
COUNTERS = tuple({**NCU_FORMULAS, **PERF_FORMULAS})


def formula(tool: str, counter: str) -> Formula | None:
    """None where the tool has nothing of the kind."""
    if tool == NVPROF:
        return _one(counter)
    return (NCU_FORMULAS if tool == NCU else PERF_FORMULAS).get(counter)


def counters_on(device: str, asked: tuple[str, ...]) -> list[str]:
    """Those of `asked` that this kind of device has."""
    return [name for name in asked if name in (PERF_FORMULAS if device == "cpu" else NCU_FORMULAS)]


def tool_names(tool: str, counters: list[str]) -> list[str]:
    """What the tool must collect for these counters."""
    known = filter(None, (formula(tool, counter) for counter in counters))
    return list(dict.fromkeys(name for one in known for name in (*one.above, *one.below)))
