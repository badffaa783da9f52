"""Sides in order of quality, with what each one costs."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from trialkit.analysis.gate import match_measures
from trialkit.analysis.paired.differences import ROUNDING, PairedTest
from trialkit.analysis.paired.side_arrays import Side
from trialkit.records.comparisons import Difference, Ranking, RankingEntry
from trialkit.records.run_summaries import Estimate
from trialkit.records.usage import Cost

_RESOURCES: dict[str, Callable[[RankingEntry], float | None]] = {
    "cost": lambda entrant: entrant.cost.usd,
    "tokens": lambda entrant: entrant.tokens,
    "seconds": lambda entrant: entrant.seconds,
}


def standing(sides: Sequence[Side], found: dict[PairedTest, Difference], gate: Sequence[str] = ()) -> Ranking:
    """By the first measure that `gate` names, or else by the pass rate. Two that no test told apart are tied."""
    members = set(sides)
    ours = [contrast for contrast in found if contrast.pair.base in members and contrast.pair.head in members]
    gated = {contrast.measure: contrast for contrast in ours if contrast.gated}
    lead = next((gated[measure] for name in gate for measure in match_measures(name, gated)), ours[0])
    labels = {side: side.label or ("head" if at else "base") for at, side in enumerate(sides)}
    beaten, met, tied = Counter[Side](), set[Side](), defaultdict[Side, list[str]](list)
    for contrast in ours:
        if contrast.measure == lead.measure and found[contrast].n:
            base, head, verdict = contrast.pair.base, contrast.pair.head, found[contrast].verdict
            met |= {base, head}
            if verdict in ("worse", "better"):
                beaten[head if verdict == "worse" else base] += 1
            else:
                tied[base].append(labels[head])
                tied[head].append(labels[base])
    entrants = [_entrant(s, labels[s], lead.measure, 1 + beaten[s] if s in met else None, tied[s]) for s in sides]
    entrants = [replace(each, unbeaten=_unbeaten(each, entrants, lead.sign)) for each in entrants]
    entrants.sort(key=lambda each: (each.rank or len(sides) + 1, -lead.sign * (each.mean or 0)))
    return Ranking(
        lead.pair.eval, lead.measure, lead.kind, entrants, lead.pair.title if len(sides) == 2 else lead.pair.eval
    )


def _entrant(side: Side, label: str, measure: str, rank: int | None, tied_with: list[str]) -> RankingEntry:
    tally, estimate = side.tally, side.measures[measure][1] if measure in side.measures else Estimate()
    ran = max(1, tally.trials - tally.counts["cancelled"] - tally.counts["skipped"])
    usd, usage = tally.first_cost.usd, tally.usage
    tokens = 0 if tally.uncounted_calls else usage.input_tokens + usage.output_tokens  # A partial sum is not shown.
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
        cost=Cost() if usd is None else Cost(usd / ran, tally.first_cost.source),
        tokens=tokens / ran or None,
        seconds=tally.duration or None,
    )


def _unbeaten(entrant: RankingEntry, all_: list[RankingEntry], sign: int) -> list[str]:
    """Another beats it if it is no worse in quality or in the resource, and better in one. An unknown beats nothing."""

    def beats(other: RankingEntry, own: float, theirs: float | None) -> bool:
        if other.mean is None or entrant.mean is None or theirs is None:
            return entrant.mean is None
        gain = (other.mean - entrant.mean) * sign
        return gain >= -ROUNDING and theirs <= own and (gain > ROUNDING or theirs < own)

    return [
        name
        for name, used in _RESOURCES.items()
        if (own := used(entrant)) is not None and not any(beats(other, own, used(other)) for other in all_)
    ]
