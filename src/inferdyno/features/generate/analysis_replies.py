"""A server's replies: how many were lost, whether it may be ranked, and its own figures."""

from __future__ import annotations

import math
import statistics
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from inferdyno.analysis.evidence import Evidence
from inferdyno.analysis.intervals import Estimate, estimate
from inferdyno.analysis.latency import percentile
from inferdyno.analysis.verdicts import RANKING_ALPHA
from inferdyno.render.wording import listed, share
from inferdyno.spec.codes import Code
from inferdyno.spec.generation import OUTCOMES, GenerationFigures, Replies, Reply
from inferdyno.spec.results import Latency, Memory, Requested, Result
from inferdyno.spec.target import Notice

_FAIR = 0.01
"""A server that lost more of its replies did less work than its rivals, and is not ranked."""
_USABLE = 0.1
"""Past this, the replies that are left say nothing of it under the load that was asked for."""
_GROWING, _SURELY_GROWING = 1.5, 1.1
_CHUNKED = 1.25
_BUSY_CLIENT = 0.7
_NOT_FOR_SERVERS = (
    Code.OUTPUTS_UNCHECKED,
    Code.TWO_SPEEDS,
    Code.NOT_SETTLED,
    Code.NO_NOISE_EVIDENCE,
)
_UNSEEN = Notice(
    Code.NO_NOISE_EVIDENCE,
    "A server cannot be inspected: its memory, its outputs and any other load on it are unknown.",
)


class ServerRecord:
    """All of one case's."""

    def __init__(self, evidence: Evidence, group: int, case: int) -> None:
        every = (times for timed in evidence.journal.timed[group] for times in timed.processes)
        self.by_process = [times.replies for times in every if times.case == case]
        self.turns: list[Replies] = [turn for turns in self.by_process for turn in turns]
        self.replies = [reply for turn in self.turns for reply in turn.replies]
        self.good = [reply for reply in self.replies if reply.outcome == "good"]
        self.lost_share = 1 - len(self.good) / len(self.replies) if self.replies else 0

    @property
    def is_overloaded(self) -> bool:
        """Whether, at a rate, the turns' last replies took far longer, or always longer."""
        growths = []
        for turn in (turn for turn in self.turns if turn.tokens_per_s is None):
            whole_ms = [reply.whole_ms for reply in turn.replies if reply.outcome == "good"]
            if third := len(whole_ms) // 3:
                growths.append(sum(whole_ms[-third:]) / sum(whole_ms[:third]))
        if not growths:
            return False
        growth = estimate(list(map(math.log, growths)), 0.05)
        return growth.value > _GROWING or (growth.low or 0) > _SURELY_GROWING

    def token_ms(self) -> Estimate:
        """From each process's median reply."""
        own = ((r.token_ms for turn in turns for r in turn.replies) for turns in self.by_process)
        return estimate([math.log(ms) for ms in map(_median, own) if ms], RANKING_ALPHA)

    @property
    def is_rankable(self) -> bool:
        return self.lost_share <= _FAIR and not self.is_overloaded


def _losses(replies: Sequence[Reply], asked: int) -> str:
    failed, short, cached = ([r for r in replies if r.outcome == kind] for kind in OUTCOMES[1:])
    parts, causes = [], []
    if failed:
        parts.append(f"{len(failed):,} failed")
        causes.append(str(Counter(reply.reason for reply in failed).most_common(1)[0][0]))
    if short:
        tokens = statistics.median_low(reply.tokens for reply in short)
        parts.append(f"{len(short):,} stopped short, at about {tokens} of {asked} tokens")
        causes.append("Lower --new-tokens, or give --input-data that calls for long replies.")
    if cached:
        parts.append(f"{len(cached):,} came from its cache")
        causes.append("Turn off its prompt cache.")
    return f"Of {len(replies):,} replies, {listed(parts)}. {' '.join(causes)}"


def _notices(record: ServerRecord, figures: GenerationFigures) -> Iterator[Notice]:
    yield _UNSEEN
    if record.lost_share:
        unranked = "" if record.lost_share <= _FAIR else " It is not ranked."
        yield Notice(Code.REPLIES_LOST, _losses(record.replies, figures.new_tokens) + unranked)
    if resent := sum(reply.resent for reply in record.replies):
        message = (
            f"It closed the connection on {resent:,} of {len(record.replies):,} requests. They "
            "were sent again, and their times include both tries."
        )
        yield Notice(Code.REQUESTS_RESENT, message)
    if (figures.tokens_per_chunk or 0) > _CHUNKED:
        message = f"It sent {figures.tokens_per_chunk:.1f} tokens a chunk. Gaps are between chunks."
        yield Notice(Code.REPLIES_CHUNKED, message)
    if (busy := statistics.median(turn.client_share for turn in record.turns)) > _BUSY_CLIENT:
        message = f"The client used {busy:.0%} of a CPU, so the server may be faster than this."
        yield Notice(Code.CLIENT_BOUND, message)
    if hidden := sum(reply.hidden_tokens for reply in record.good):
        part = share(hidden / sum(reply.tokens for reply in record.good))
        message = f"It did not send {part} of its tokens, whose time counts before the first."
        yield Notice(Code.REASONING_HIDDEN, message)


def _median(values: Iterator[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return statistics.median(known) if known else None


def _with_speeds(figures: GenerationFigures, record: ServerRecord) -> GenerationFigures:
    good = record.good
    # A lost reply misses every limit.
    firsts = np.array([reply.first_ms or math.inf for reply in record.replies])
    tail = percentile(np.minimum(firsts, 1e18), 99)
    figures = replace(
        figures,
        gap_p99_ms=percentile(np.array([gap for t in record.turns for gap in t.gaps_ms]), 99),
        ttft_p99_ms=tail if tail and tail <= max(reply.first_ms or 0 for reply in good) else None,
        first_visible_ms=_median(reply.first_visible_ms for reply in good),
        tokens_per_chunk=sum(r.tokens - r.hidden_tokens for r in good)
        / sum(r.events for r in good),
    )
    rates = (_median(turn.tokens_per_s for turn in turns) for turns in record.by_process)
    if not (logs := [math.log(rate) for rate in rates if rate]):
        return figures
    total = estimate(logs, RANKING_ALPHA)
    return replace(
        figures,
        total_tokens_per_s=total.value,
        total_tokens_per_s_low=total.low,
        total_tokens_per_s_high=total.high,
    )


def with_replies(row: Result, record: ServerRecord) -> Result:
    """For a row that has its lengths, and no speeds yet. It loses any time that would mislead."""
    lengths = row.generation
    assert lengths is not None
    kept = tuple(notice for notice in row.warnings if notice.code not in _NOT_FOR_SERVERS)
    row = replace(
        row, requested=Requested("server"), memory_mib=Memory(), warnings=kept, load_ms=None,
        first_call_ms=None, copy_ms=None, engine_version=None, model_sha256=None, env=None,
    )  # fmt: skip
    if not record.replies or row.status not in ("ok", "skipped"):
        return row
    counts = Counter(reply.outcome for reply in record.replies)
    prompt_tokens = _median(reply.prompt_tokens for reply in record.good)
    figures = replace(
        lengths,
        failed_share=record.lost_share,
        replies={outcome: counts[outcome] for outcome in OUTCOMES},
        served_prompt_tokens=round(prompt_tokens) if prompt_tokens else None,
    )
    untimed = replace(row, generation=figures, latency_ms=Latency(), histogram=None, relative=None)
    if record.lost_share > _USABLE:
        reason = _losses(record.replies, figures.new_tokens)
        causes = tuple(notice for notice in kept if notice.code == Code.SERVER_SETTINGS)
        return replace(untimed, status="failed", reason=reason, warnings=causes)
    if record.is_overloaded:
        message = (
            "Its replies took longer and longer, as when a queue grows without end. Lower --rate."
        )
        return replace(untimed, warnings=(*kept, Notice(Code.OVERLOAD, message)))
    figures = _with_speeds(figures, record)
    return replace(row, generation=figures, warnings=(*kept, *_notices(record, figures)))
