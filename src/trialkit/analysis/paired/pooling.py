"""Test several evals together, so that a drop spread over many small evals is found."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from trialkit.analysis.paired.case_arrays import Array
from trialkit.analysis.paired.differences import PairedTest, Scenario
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
    tests: tuple[PairedTest, ...]

    @property
    def title(self) -> str:
        title = "all evals"
        if self.suite:
            title = f"suite {self.suite}"
        if self.variant:
            title += f" ({self.variant})"
        return title


def build_pools(tests: Sequence[PairedTest]) -> list[Pool]:
    """Group the gated rates and scores overall and by suite, over all variants and within each."""
    groups: defaultdict[tuple[str, str, str], list[PairedTest]] = defaultdict(list)
    for test in tests:
        if not test.gated or test.kind not in ("rate", "score"):
            continue
        head = test.pair.head
        # A test joins the group of its own suite and variant, and also the wider groups, whose name is "".
        for suite in dict.fromkeys(["", head.info.suite]):
            for variant in dict.fromkeys(["", format_variant(head.variant)]):
                groups[test.measure, suite, variant].append(test)

    # Groups with the same members are one test, which keeps the name of the widest group.
    pools: dict[tuple[PairedTest, ...], Pool] = {}
    for (_, suite, variant), members in groups.items():
        if len({test.pair.eval for test in members}) > 1:
            pools.setdefault(tuple(members), Pool(suite, variant, tuple(members)))
    return list(pools.values())


def pooled_differences(
    pools: Sequence[Pool], gated: Sequence[PairedTest], scenario: Scenario, margin: float
) -> list[PooledDifference]:
    """Test each pool. `gated` are all the measures that are also tested by themselves."""
    if not pools:
        return []
    units = [_sum_by_unit(pool, scenario) for pool in pools]
    p_values = [paired_test(pool_units) for pool_units in units]
    single_tests = [(test.result(scenario).p, test.count_changed_units(scenario)) for test in gated]
    adjusted = adjust_pooled(p_values, single_tests)

    differences = []
    for pool, pool_units, p, p_adjusted in zip(pools, units, p_values, adjusted, strict=True):
        interval = paired_difference(pool_units)
        if interval is None:
            continue
        equal_repeats = all(test.equal_repeats for test in pool.tests)
        base, head = _pooled_means(pool)
        differences.append(
            PooledDifference(
                title=pool.title,
                suite=pool.suite,
                measure=pool.tests[0].measure,
                kind=pool.tests[0].kind,
                evals=len({test.pair.eval for test in pool.tests}),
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


def _sum_by_unit(pool: Pool, scenario: Scenario) -> list[Unit]:
    """The total difference and size of each unit. A case, or a cluster, is one unit over all its variants."""
    by_eval: defaultdict[str, list[PairedTest]] = defaultdict(list)
    for test in pool.tests:
        by_eval[test.pair.eval].append(test)

    units: list[Unit] = []
    for tests in by_eval.values():
        gains = np.concatenate([test.result(scenario).gains for test in tests])
        numbers = np.concatenate([_unit_numbers(test) for test in tests])
        known = ~np.isnan(gains)
        sizes = np.bincount(numbers[known])
        totals = np.bincount(numbers[known], gains[known])
        units.extend(zip(totals[sizes > 0].tolist(), sizes[sizes > 0].tolist(), strict=True))
    return units


def _unit_numbers(test: PairedTest) -> Array:
    pair = test.pair
    if pair.clusters is None:
        return pair.head_positions
    return pair.clusters


def _pooled_means(pool: Pool) -> tuple[float | None, float | None]:
    """The measure at base and at head, over the cases that pair."""
    cases = 0
    base_total = head_total = 0.0
    for test in pool.tests:
        interval = test.result().interval
        base, head = test.overall_means
        if interval is not None and base is not None and head is not None:
            cases += interval.n
            base_total += base * interval.n
            head_total += head * interval.n
    if cases == 0:
        return None, None
    return base_total / cases, head_total / cases
