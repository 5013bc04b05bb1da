"""What the page and the terminal both say of libraries and selectors."""

from inferdyno.features.conv.analysis.contests import Contest, contests
from inferdyno.features.conv.analysis.selector import leaves
from inferdyno.render.cases import interval_ms
from inferdyno.render.leads import Bounds, is_settled, lead_remark, rank_by_bounds
from inferdyno.render.wording import figure, listed
from inferdyno.spec.convolutions import ConvShape, Origin, Score, SelectorFigures, Split
from inferdyno.spec.libraries import SELECTOR
from inferdyno.spec.results import Run
from inferdyno.spec.words import count


def over(ratio: float) -> str:
    """A total over the best possible, such as `2.0%`."""
    return f"{ratio - 1:z.1%}" if ratio < 1.1 else f"{ratio - 1:,.0%}"


def question(split: Split) -> str:
    """Features are whole numbers."""
    return f"{split.feature} ≤ {int(split.threshold // 1):,}"


def contest_name(contest: Contest | Origin) -> str:
    """Such as `cpu, 2 threads`."""
    threads = count(contest.threads, "thread") if contest.threads else None
    return ", ".join(filter(None, (contest.device, threads)))


def origin_name(origin: Origin) -> str:
    """Whatever is known of the machine."""
    processors = (origin.cpu,) if origin.device == "cpu" else (origin.cpu, *origin.accelerators)
    parts = (origin.system, *processors, contest_name(origin), "TF32" if origin.tf32 else None)
    return ", ".join(filter(None, parts)) or "not recorded"


def ways(figures: SelectorFigures) -> list[tuple[str, Score]]:
    """Each way of choosing, under its label: the trees, the single libraries, then the rivals."""
    return [
        (figures.trees.name, figures.trees),
        *((f"always {score.name}", score) for score in figures.libraries),
        *((score.name, score) for score in figures.rivals),
    ]


def _worth(score: Score) -> str:
    if score.over_best is None:
        return f"misses the fastest on {score.missed:.0%}"
    return f"is {over(score.over_best)} over the best possible"


def _selector_answers(figures: SelectorFigures) -> list[str]:
    """Its worth, and what was saved."""
    single, picks = figures.libraries[0], leaves(figures.selector.tree)
    made = f"{count(len(picks) - 1, 'question')}, and picks among {listed(sorted(set(picks)))}"
    return [
        f"On {count(figures.shapes, 'held-out shape')}, a tree "
        f"{_worth(figures.trees)}. Always using {single.name} {_worth(single)}.",
        *(f"{rival.name} {_worth(rival)}." for rival in figures.rivals),
        f"The selector has {made}."
        if figures.beats_best_single
        else f"No tree clearly beats {single.name}, so the selector always picks it.",
    ]


def _total_bounds(contest: Contest, library: str) -> Bounds:
    """Of its total over the shapes that every library ran."""
    most = max(map(len, contest.costs.values()))
    shapes = {shape for shape, times in contest.costs.items() if len(times) == most}
    bounds = [
        interval_ms(row)
        for row in contest.results
        if row.library == library and ConvShape.of_config(row.config or {}) in shapes
    ]
    if len(known := list(filter(None, bounds))) < len(bounds):
        return None
    return sum(low for low, _ in known), sum(high for _, high in known)


def _contest_answers(run: Run, contest: Contest) -> list[str]:
    """Which library to use if there can be only one, and what choosing by shape could save."""
    shapes, scores = contest.standings()
    singles = [score for score in scores if score.name != SELECTOR]
    where = f"On {count(shapes, 'shape')} ({contest_name(contest)})"
    if not any(contest.costs.values()):
        return [f"No library gave a valid time ({contest_name(contest)})."]
    if not scores:
        return [f"No shape has a valid time from every library ({contest_name(contest)})."]
    if not singles:
        return [f"{where}, only the selector has valid times."]
    best = singles[0]
    if len(singles) == 1:
        sentences = [f"{where}, {best.name} is the only library with valid times."]
    else:
        own, *others = (_total_bounds(contest, score.name) for score in singles)
        ranks = {s.name: rank_by_bounds(own, b) for s, b in zip(singles[1:], others, strict=True)}
        total = "has the least total time," if is_settled(ranks) else "takes a total of"
        sentences = [
            f"{where}, {best.name} {total} {figure(best.total_ms)} ms. It timed lowest on "
            f"{round(shapes * (1 - best.missed))}, and {_worth(best)}.{lead_remark(run, ranks)}"
        ]
    for score in (score for score in scores if score.name == SELECTOR):
        ratio = (score.total_ms or 0) / (best.total_ms or 1)
        sentences.append(f"The selector takes {ratio:.3f} times as long as {best.name}.")
        if noise := contest.selector_noise():
            sentences[-1] += (
                f" It differs by {abs(noise - 1):.1%} from its picks' own rows, which is noise."
            )
    return sentences


def run_answers(run: Run) -> list[str]:
    """Of a sweep, an import or a training."""
    sentences = [text for contest in contests(run) for text in _contest_answers(run, contest)]
    return sentences + (_selector_answers(run.selector) if run.selector else [])
