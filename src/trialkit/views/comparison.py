"""A comparison in words and tables, which the terminal and Markdown each set in their own way."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from trialkit.config.output_options import format_duration
from trialkit.records.cases import Variant, format_variant
from trialkit.records.comparisons import (
    CaseCounts,
    ChangedCase,
    Comparison,
    Difference,
    MeasureKind,
    Ranking,
    RankingEntry,
    Slice,
)
from trialkit.stats.verdicts import ALPHA
from trialkit.values.text import pluralize, truncate

HEADLINES = {"passed": "PASSED", "failed": "FAILED", "incomplete": "NO VERDICT", "interrupted": "INTERRUPTED"}
HEADLINES |= {"finished": "FINISHED"}
_MOST_LINES = 20


class Section(NamedTuple):
    """All of it is plain text. `folded` marks detail that a reader may pass over."""

    title: str
    lines: Sequence[str] = ()
    headers: Sequence[str] = ()
    rows: Sequence[Sequence[str]] = ()
    folded: bool = False

    def filled(self) -> tuple[list[str], list[list[str]]]:
        """The headers and rows, less the columns that have nothing to show."""
        kept = [at for at in range(len(self.headers)) if any(row[at] not in ("", "n/a") for row in self.rows)]
        return [self.headers[at] for at in kept], [[row[at] for at in kept] for row in self.rows]


def percent(share: float) -> str:
    """Never 100% for a rate that has a failure in it, nor 0% for one that has a pass."""
    shown = f"{share:.1%}"
    return ">99.9%" if shown == "100.0%" and share < 1 else "<0.1%" if shown == "0.0%" and share > 0 else shown


def number(value: float | None, kind: MeasureKind) -> str:
    if value is None:
        return "–"
    return percent(value) if kind == "rate" else format(value, _style(value, kind))


def _style(value: float, kind: MeasureKind) -> str:
    return ".3f" if kind != "metric" else ",.0f" if abs(value) >= 1000 else ".4g"


def step(value: float | None, kind: MeasureKind) -> str:
    if not value:
        return "–" if value is None else "0"
    return (
        f"{value * 100:+.{1 if abs(value) >= 0.0005 else 3}f}" if kind == "rate" else f"{value:+{_style(value, kind)}}"
    )


def span(low: float | None, high: float | None, kind: MeasureKind) -> str:
    return "" if low is None else f"{number(low, kind)} to {number(high, kind)}"


def measure_text(measure: str, unit: str = "") -> str:
    return "pass rate" if measure == "pass_rate" else measure + f" ({unit})" * bool(unit)


def some(lines: Sequence[str]) -> list[str]:
    more = len(lines) - _MOST_LINES
    return [*lines[:_MOST_LINES], *[f"and {more:,} more"] * (more > 0)]


def headline(comparison: Comparison) -> str:
    """What follows the status on the first line."""
    said = {"worse": "head is worse", "better": "head is better", "same": "no change", "inconclusive": "inconclusive"}
    words = "a ranking" if comparison.ranked else said[comparison.verdict]
    if any(each.cases.confirmed for each in comparison.comparisons) and comparison.verdict != "worse":
        words = "head broke some cases"
    return "coverage was lost; on the rest, " * bool(comparison.lost and not comparison.ranked) + words


def sections(comparison: Comparison) -> list[Section]:
    """The most important first."""
    notes = [f"{name} is new: base has nothing to compare it with" for name in comparison.new_evals]
    notes += [
        f"{each.eval} ({format_variant(each.variant) or 'no variant'}): only {each.side} has it"
        for each in comparison.unpaired
        if each.side == "head" and each.eval not in comparison.new_evals
    ]
    all_ = [Section("Lost coverage", some(comparison.lost)), Section("Why", some(comparison.reasons))]
    all_ += [Section("Warnings", some(comparison.warnings)), _scorer_changes(comparison), _pooled(comparison)]
    if comparison.ranked:
        all_ += [*map(_ranking, comparison.rankings), _all_pairs(comparison.comparisons)]
    else:
        by_pair = defaultdict(list)
        for each in comparison.comparisons:
            by_pair[each.title].append(each)
        all_ += [_pair(*each) for each in by_pair.items()]
        all_ += [_suites(comparison), _resources(comparison.rankings)]
    all_ += [Section("What differed", some(comparison.differed)), Section("Notes", some([*comparison.notes, *notes]))]
    all_ += [*_slices(comparison.slices), _changed(comparison)]
    return [section for section in all_ if section.lines or section.rows]


_FIGURES = ("base", "head", "change", "95% interval", "p", "verdict")


def _figures(each: Difference) -> list[str]:
    kind, verdict = each.kind, str(each.verdict)
    if each.better is None:
        verdict = {"worse": "lower", "better": "higher"}.get(verdict, verdict)
    interval = "" if each.low is None else f"{step(each.low, kind)} to {step(each.high, kind)}"
    change = step(each.diff, kind) + " pts" * (kind == "rate" and bool(each.diff))
    return [
        number(each.base, kind),
        number(each.head, kind),
        change,
        interval,
        f"{each.p_adjusted:.2g}" * bool(each.n),
        verdict,
    ]


def _counts(cases: CaseCounts) -> str:
    shown = ", ".join(f"{n:,} {name}" for name in ("confirmed", "flaky") if (n := getattr(cases, name)))
    parts = {f"regressed{f' ({shown})' if shown else ''}": cases.regressed, "fixed": cases.fixed}
    parts |= {"unchanged": cases.unchanged, "new": cases.new, "removed": cases.removed, "edited": cases.changed}
    return ", ".join(f"{n:,} {name}" for name, n in (parts | {"not comparable": cases.not_comparable}).items() if n)


def _pair(title: str, differences: list[Difference]) -> Section:
    uneven = len({d.n for d in differences}) > 1
    rows = [[measure_text(d.measure, d.unit), f"{d.n:,}" * uneven, *_figures(d)] for d in differences]
    gated = ", ".join(measure_text(d.measure) for d in differences if d.gated)
    lines = [f"Cases: {_counts(differences[0].cases) or 'none'}. Gated: {gated or 'nothing'}."]
    lines += [
        _settling(d)
        for d in differences
        if d.gated and d.n and d.verdict == "inconclusive" and d.kind in ("rate", "score") and not d.cases.confirmed
        if d.p_adjusted >= ALPHA or d.more_cases
    ]
    return Section(title, lines, ["measure", "cases", *_FIGURES], rows)


def _settling(each: Difference) -> str:
    drop = each.detectable_drop
    size = "" if drop is None else f"{drop * 100:.2g} points" if each.kind == "rate" and drop < 0.99 else f"{drop:.2g}"
    seen = f"could have shown a drop of about {size}" if size else "cannot prove any drop, however large"
    ways = [pluralize(n, noun) for n, noun in ((each.more_cases, "more case"), (each.more_repeats, "more repeat")) if n]
    settle = f"About {', or '.join(ways)} would settle it." if ways else "It needs more cases."
    return f"For {measure_text(each.measure)}, {pluralize(each.n, 'case')} {seen}. {settle}"


def _used(entrant: RankingEntry) -> list[str]:
    usd, mark = entrant.cost.usd, "" if entrant.cost.source == "reported" else "~"
    cost = "n/a" if usd is None else str(entrant.cost) if usd >= 0.01 or not usd else f"{mark}${usd:.6f}"
    tokens = "n/a" if entrant.tokens is None else f"{entrant.tokens:,.0f}"
    return [
        cost,
        tokens,
        "n/a" if entrant.seconds is None else format_duration(entrant.seconds),
        ", ".join(entrant.unbeaten),
    ]


_USED = ("cost", "tokens", "duration", "unbeaten on")


def _ranking(ranking: Ranking) -> Section:
    kind, ranks = ranking.kind, {each.label: each.rank for each in ranking.entrants}
    shared, rows, lines = Counter(ranks.values()), [], []
    for each in ranking.entrants:
        rank = f"{'=' * (shared[each.rank] > 1)}{each.rank}" if each.rank else "–"
        rows.append(
            [rank, each.label, number(each.mean, kind), span(each.low, each.high, kind), f"{each.n:,}", *_used(each)]
        )
        if above := [label for label in each.tied_with if (ranks[label] or 0) < (each.rank or 0)]:
            lines.append(f"The data cannot tell {each.label} from {', '.join(above)}.")
    headers = ["rank", "of", measure_text(ranking.measure), "95% interval", "cases", *_USED]
    key = "A rank is 1 more than the number shown to be better. Cost, tokens and duration are for one trial."
    return Section(ranking.eval, [*some(lines), key], headers, rows)


def _resources(rankings: list[Ranking]) -> Section:
    rows = [
        [
            ranking.title if len(rankings) > 1 else ranking.eval,
            entrant.label,
            number(entrant.mean, ranking.kind),
            *_used(entrant),
        ]
        for ranking in rankings
        for entrant in sorted(ranking.entrants, key=lambda entrant: entrant.label)
        if any(each.cost.usd or each.tokens or (each.seconds or 0) >= 0.001 for each in ranking.entrants)
    ]
    return Section("For one trial", (), ["eval", "side", "quality", *_USED], rows)


def _all_pairs(differences: Iterable[Difference]) -> Section:
    rows = [[d.title, measure_text(d.measure), f"{d.n:,}", *_figures(d)] for d in differences if d.gated]
    return Section("Each pair", (), ["base → head", "measure", "cases", *_FIGURES], rows, folded=True)


def _variants(base: Variant, head: Variant) -> str:
    return format_variant(head) if base == head else f"{format_variant(base)} → {format_variant(head)}"


def _scorer_changes(comparison: Comparison) -> Section:
    rows = [
        [
            change.title,
            measure_text(change.measure),
            number(change.base_own, change.kind),
            number(change.base, change.kind),
            number(change.head, change.kind),
        ]
        for change in comparison.scorer_changes
    ]
    headers = ["eval", "measure", "base, by its own scorers", "base, by head's", "head"]
    return Section("Changed scorers", (), headers, rows)


def _pooled(comparison: Comparison) -> Section:
    rows = [
        [
            pooled.title,
            measure_text(pooled.measure),
            f"{pooled.n:,}",
            number(pooled.base, pooled.kind),
            number(pooled.head, pooled.kind),
            f"{pooled.p_adjusted:.2g}",
            pooled.verdict,
        ]
        for pooled in comparison.pooled
        if pooled.diff
    ]
    return Section("Evals together", (), ["evals", "measure", "cases", "base", "head", "p", "verdict"], rows)


def _suites(comparison: Comparison) -> Section:
    rows = [
        [
            s.suite,
            _variants(s.base_variant, s.head_variant),
            number(s.base, "rate"),
            number(s.head, "rate"),
            _counts(s.cases),
        ]
        for s in comparison.suites
    ]
    return Section("Suites", (), ["suite", "variant", "base", "head", "cases"], rows)


def _slices(slices: list[Slice]) -> Iterator[Section]:
    tables = defaultdict(list)
    for each in slices:
        for d in each.comparisons:
            tables[each.field, d.title, d.measure].append([each.value, f"{d.n:,}", *_figures(d)])
    caution = "Slices are not gated or adjusted: of 20, expect one to look changed by chance."
    for at, ((field, title, measure), rows) in enumerate(tables.items(), 1):
        lines = [caution] * (at == len(tables))
        yield Section(f"{title}: {measure_text(measure)} by {field}", lines, [field, "cases", *_FIGURES], rows)


def _changed(comparison: Comparison) -> Section:
    rows = [row for case in comparison.changed_cases for row in _case_rows(case)]
    moved = max((d.cases.regressed + d.cases.fixed for d in comparison.comparisons if d.gated), default=0)
    shown = len(comparison.changed_cases)
    lines = [f"Only {shown:,} shown. compare --limit N lists more."] * (0 < shown < moved)
    return Section("Changed cases", lines, ["case", "part", "text"], rows, folded=True)


def _case_rows(case: ChangedCase) -> Iterator[list[str]]:
    where = " ".join(filter(None, [case.eval, _variants(case.base_variant, case.head_variant)]))
    change = case.change + f" ({case.confirmation})" * bool(case.confirmation)
    whole = case.measure == "pass_rate" and {case.base.value, case.head.value} == {0, 1}
    moved = "" if whole else f": {measure_text(case.measure)} {case.base.value:.3g} → {case.head.value:.3g}"
    yield [truncate(case.case, 40), change, where + moved]
    yield from [["", "input", truncate(case.input, 200)]] * (case.input != "{}")
    for name, side in (("base", case.base), ("head", case.head)):
        said = [_ends(side.output or ""), f"[{truncate(side.reason, 200)}]" * bool(side.reason)]
        yield ["", f"{name} {side.status}", " ".join(filter(None, said))]


def _ends(output: str, each: int = 100) -> str:
    """An answer often comes last."""
    line = " ".join(output.split())
    return line if len(line) <= 2 * each + 3 else f"{line[:each]} … {line[-each:]}"
