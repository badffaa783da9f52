"""Test several evals together, so that a drop spread over many small evals is found."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from trialkit.analysis.paired.differences import SEEN, PairedTest
from trialkit.analysis.paired.side_arrays import Array
from trialkit.records.cases import format_variant
from trialkit.records.comparisons import PooledDifference
from trialkit.stats.intervals import Unit
from trialkit.stats.paired import paired_difference, paired_test
from trialkit.stats.pooled import adjust_pooled
from trialkit.stats.verdicts import decide_verdict


class Pool(NamedTuple):
    """One measure of two or more evals. An empty `suite` or `variant` stands for all of them."""

    suite: str
    variant: str
    contrasts: tuple[PairedTest, ...]

    @property
    def title(self) -> str:
        title = "all evals"
        if self.suite:
            title = f"suite {self.suite}"
        if self.variant:
            title += f" ({self.variant})"
        return title


def pools_of(contrasts: Sequence[PairedTest]) -> list[Pool]:
    """Group the gated rates and scores overall and by suite, over all variants and within each."""
    groups: defaultdict[tuple[str, str, str], list[PairedTest]] = defaultdict(list)
    for contrast in contrasts:
        if not contrast.gated or contrast.kind not in ("rate", "score"):
            continue
        head = contrast.pair.head
        for suite in dict.fromkeys(["", head.info.suite]):
            for variant in dict.fromkeys(["", format_variant(head.variant)]):
                groups[contrast.measure, suite, variant].append(contrast)

    # Groups with the same members are one test, which keeps the name of the widest group.
    pools: dict[tuple[PairedTest, ...], Pool] = {}
    for (_, suite, variant), members in groups.items():
        if len({contrast.pair.eval for contrast in members}) > 1:
            pools.setdefault(tuple(members), Pool(suite, variant, tuple(members)))
    return list(pools.values())


def pooled_differences(
    pools: Sequence[Pool], gated: Sequence[PairedTest], way: int, margin: float
) -> list[PooledDifference]:
    """Test each pool. `gated` are all the measures that are also tested by themselves."""
    if not pools:
        return []
    units = [_units(pool, way) for pool in pools]
    p_values = [paired_test(each) for each in units]
    single_tests = [(contrast.reading(way).p, contrast.changed_units(way)) for contrast in gated]
    adjusted = adjust_pooled(p_values, single_tests)

    differences = []
    for pool, pool_units, p, p_adjusted in zip(pools, units, p_values, adjusted, strict=True):
        interval = paired_difference(pool_units)
        if interval is None:
            continue
        equal_repeats = all(contrast.equal_repeats for contrast in pool.contrasts)
        base, head = _means(pool)
        differences.append(
            PooledDifference(
                title=pool.title,
                suite=pool.suite,
                measure=pool.contrasts[0].measure,
                kind=pool.contrasts[0].kind,
                evals=len({contrast.pair.eval for contrast in pool.contrasts}),
                n=interval.n,
                base=base,
                head=head,
                diff=interval.mean,
                low=interval.low,
                high=interval.high,
                p=p,
                p_adjusted=p_adjusted,
                verdict=decide_verdict(interval, p_adjusted, margin=margin, equal_repeats=equal_repeats),
            )
        )
    return differences


def _units(pool: Pool, way: int) -> list[Unit]:
    """The total difference and size of each unit. A case, or a cluster, is one unit over all its variants."""
    by_eval: defaultdict[str, list[PairedTest]] = defaultdict(list)
    for contrast in pool.contrasts:
        by_eval[contrast.pair.eval].append(contrast)

    units: list[Unit] = []
    for contrasts in by_eval.values():
        gains = np.concatenate([contrast.reading(way).gains for contrast in contrasts])
        numbers = np.concatenate([_unit_numbers(contrast) for contrast in contrasts])
        known = ~np.isnan(gains)
        sizes = np.bincount(numbers[known])
        totals = np.bincount(numbers[known], gains[known])
        units.extend(zip(totals[sizes > 0].tolist(), sizes[sizes > 0].tolist(), strict=True))
    return units


def _unit_numbers(contrast: PairedTest) -> Array:
    pair = contrast.pair
    if pair.units is None:
        return pair.at_head
    return pair.units


def _means(pool: Pool) -> tuple[float | None, float | None]:
    """The measure at base and at head, over the cases that pair."""
    cases = 0
    base_total = head_total = 0.0
    for contrast in pool.contrasts:
        interval = contrast.reading(SEEN).interval
        base, head = contrast.levels
        if interval is not None and base is not None and head is not None:
            cases += interval.n
            base_total += base * interval.n
            head_total += head * interval.n
    if cases == 0:
        return None, None
    return base_total / cases, head_total / cases
