"""Ranks sides by quality, and says what each one costs."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from msgspec.structs import replace

from trialkit.analysis.gate import match_measures
from trialkit.analysis.paired.differences import ROUNDING, PairedTest
from trialkit.analysis.paired.sides import Side
from trialkit.records.comparisons import Difference, Ranking, RankingEntry
from trialkit.records.run_summaries import Estimate
from trialkit.records.usage import Cost


def build_ranking(
    sides: Sequence[Side], differences: dict[PairedTest, Difference], gate_names: Sequence[str] = ()
) -> Ranking:
    """Rank by the first measure that `gate_names` names, or else by the first that is gated by default.

    A side's rank is 1 plus the number of sides that were shown to be better. Sides that no test told apart are tied.
    """
    members = set(sides)
    tests = [test for test in differences if test.pair.base in members and test.pair.head in members]
    if not sides[0].label:  # For a plain base and head, the ranking sets quality beside the resources.
        tests = [test for test in tests if not test.is_resource]
    primary = _choose_primary_test(tests, gate_names)
    labels = {side: side.label or "head" for side in sides}
    labels[sides[0]] = sides[0].label or "base"

    compared: set[Side] = set()
    losses: Counter[Side] = Counter()
    ties: defaultdict[Side, list[str]] = defaultdict(list)
    for test in tests:
        difference = differences[test]
        if test.measure != primary.measure or difference.n == 0:
            continue
        base, head = test.pair.base, test.pair.head
        compared.update((base, head))
        if difference.verdict == "worse":
            losses[head] += 1
        elif difference.verdict == "better":
            losses[base] += 1
        else:
            ties[base].append(labels[head])
            ties[head].append(labels[base])

    entries = []
    for side in sides:
        rank = 1 + losses[side] if side in compared else None
        entries.append(_build_entry(side, labels[side], primary, rank, ties[side]))
    entries = [replace(entry, unbeaten=_find_unbeaten_resources(entry, entries, primary.sign)) for entry in entries]
    unranked = len(sides) + 1
    entries.sort(key=lambda entry: (entry.rank or unranked, -primary.sign * (entry.mean or 0)))
    title = primary.pair.title if len(sides) == 2 else primary.pair.eval
    return Ranking(primary.pair.eval, primary.measure, primary.kind, entries, title)


def _choose_primary_test(tests: list[PairedTest], gate_names: Sequence[str]) -> PairedTest:
    gated = {test.measure: test for test in tests if test.gated}
    for name in gate_names:
        measures = match_measures(name, gated)
        if measures:
            return gated[measures[0]]
    # The first gated measure is the pass rate or, in a benchmark with no tests, `submitted`.
    return next((test for test in tests if test.gated), tests[0])


def _estimate_measure(side: Side, test: PairedTest) -> Estimate:
    """Return one side's value of a test's measure, over all its own cases."""
    if not test.is_resource:
        measure = side.measures.get(test.measure)
        return measure.estimate if measure else Estimate()
    totals = side.resource_totals[test.measure]
    has_value = totals.known > 0
    if totals.missing.any() or not has_value.any():
        return Estimate()
    case_means = totals.total[has_value] / totals.known[has_value]
    return Estimate(mean=float(case_means.mean()), n=len(case_means))


def _build_entry(side: Side, label: str, test: PairedTest, rank: int | None, tied_with: list[str]) -> RankingEntry:
    summary = side.summary
    estimate = _estimate_measure(side, test)
    trials_run = max(1, summary.trials - summary.counts["cancelled"] - summary.counts["skipped"])

    cost_per_trial = Cost()
    if summary.first_cost.usd is not None:
        cost_per_trial = Cost(summary.first_cost.usd / trials_run, summary.first_cost.source)
    tokens = summary.usage.input_tokens + summary.usage.output_tokens
    tokens_per_trial = None
    if tokens and not summary.uncounted_calls:  # A partial sum would make this side look cheaper than it is.
        tokens_per_trial = tokens / trials_run

    return RankingEntry(
        label=label,
        run=side.run.id,
        variant=side.variant,
        rank=rank,
        tied_with=tied_with,
        mean=estimate.mean,
        low=estimate.low,
        high=estimate.high,
        n=estimate.n,
        cost=cost_per_trial,
        tokens=tokens_per_trial,
        seconds=summary.duration or None,
    )


def _get_resources(entry: RankingEntry) -> dict[str, float | None]:
    return {"cost": entry.cost.usd, "tokens": entry.tokens, "seconds": entry.seconds}


def _find_unbeaten_resources(entry: RankingEntry, entries: list[RankingEntry], sign: int) -> list[str]:
    """Return the resources for which an entry is on the Pareto frontier of quality against that resource."""
    return [
        resource
        for resource, amount in _get_resources(entry).items()
        if amount is not None and not any(_dominates(other, entry, resource, sign) for other in entries)
    ]


def _dominates(other: RankingEntry, entry: RankingEntry, resource: str, sign: int) -> bool:
    """Return whether `other` is no worse than `entry` in both quality and the resource, and is better in one."""
    if entry.mean is None:
        return True
    other_amount = _get_resources(other)[resource]
    entry_amount = _get_resources(entry)[resource]
    if other.mean is None or other_amount is None or entry_amount is None:
        return False
    quality_gain = (other.mean - entry.mean) * sign
    is_no_worse = quality_gain >= -ROUNDING and other_amount <= entry_amount
    is_better = quality_gain > ROUNDING or other_amount < entry_amount
    return is_no_worse and is_better
