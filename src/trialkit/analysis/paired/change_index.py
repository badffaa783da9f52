"""Finds every case that regressed or was fixed in a comparison, so that they can be read a page at a time.

A `Comparison` describes only its first few changed cases. An index has a few numbers for each of them all, and it
refers to no store, so it can be kept between requests.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Literal, NamedTuple

import numpy as np

from trialkit.analysis.paired.breakdowns import CaseOnSide, describe_changed_case
from trialkit.analysis.paired.case_arrays import Array
from trialkit.analysis.paired.differences import Confirmations, PairedTest
from trialkit.analysis.paired.matching import Pair
from trialkit.analysis.paired.sides import Side, SideAddress
from trialkit.records.cases import Variant
from trialkit.records.comparisons import ChangedCase, Comparison, Confirmation
from trialkit.store.database import Store

Change = Literal["regressed", "fixed"]

SideFinder = Callable[[str, str, Variant], Side]
"""Returns a side, given the id of its run, the name of its eval and its variant."""

_CONFIRMATION_ORDER = {"confirmed": 0, None: 1, "flaky": 2}


class _CasesOnSide(NamedTuple):
    """Some cases of one side: their positions, and their means of one measure."""

    side: SideAddress
    positions: Array
    means: Array

    def get(self, store: Store, index: int) -> CaseOnSide:
        return CaseOnSide(self.side.open(store), int(self.positions[index]), float(self.means[index]))


class _ChangeGroup(NamedTuple):
    """The cases of one pair of sides that changed in the same direction on one measure."""

    change: Change
    measure: str
    is_resource: bool
    base: _CasesOnSide
    head: _CasesOnSide
    confirmations: list[Confirmation | None]


class ChangeIndex:
    """The cases that changed in a gated measure. A case is listed under the first measure that shows its change."""

    def __init__(self, comparison: Comparison, find_side: SideFinder, confirmations: Confirmations) -> None:
        self._groups: list[_ChangeGroup] = []
        self.example_trials: list[tuple[str, str]] = []
        """For each pair of sides, the ids of base's trial and head's trial of one case."""

        get_pair = cache(Pair)
        tests_by_pair: dict[Pair, list[PairedTest]] = {}
        for difference in comparison.comparisons:
            if difference.gated:
                base = find_side(difference.base_run, difference.eval, difference.base_variant)
                head = find_side(difference.head_run, difference.eval, difference.head_variant)
                pair = get_pair(base, head)
                tests_by_pair.setdefault(pair, []).append(PairedTest(pair, difference.measure, gated=True))

        for pair, tests in tests_by_pair.items():
            self._groups.extend(_group_changes(tests, "regressed", confirmations))
            self._groups.extend(_group_changes(tests, "fixed", confirmations={}))
            self._add_example(pair)

    def count(self, change: Change) -> int:
        return sum(len(group.confirmations) for group in self._groups if group.change == change)

    def read(self, store: Store, change: Change, wanted: range) -> Iterator[ChangedCase]:
        """Describe the cases whose numbers, among all of those with this change, are in `wanted`."""
        group_start = 0
        for group in self._groups:
            if group.change != change:
                continue
            size = len(group.confirmations)
            for index in range(max(0, wanted.start - group_start), min(size, wanted.stop - group_start)):
                yield describe_changed_case(
                    group.base.get(store, index),
                    group.head.get(store, index),
                    measure=group.measure,
                    is_resource=group.is_resource,
                    change=change,
                    confirmation=group.confirmations[index],
                )
            group_start += size

    def _add_example(self, pair: Pair) -> None:
        if pair.paired_count == 0:
            return
        base_trials = pair.base.read_trials(pair.base_positions[0])
        head_trials = pair.head.read_trials(pair.head_positions[0])
        if base_trials and head_trials:
            self.example_trials.append((base_trials[0].id, head_trials[0].id))


def _group_changes(tests: Sequence[PairedTest], change: Change, confirmations: Confirmations) -> Iterator[_ChangeGroup]:
    """Yield a group for each of one pair's tests, with confirmed cases first, and then the largest changes."""
    pair = tests[0].pair
    is_listed = np.zeros(pair.paired_count, bool)
    for test in tests:
        gains = test.result().gains
        has_change = gains < 0 if change == "regressed" else gains > 0
        indexes = np.flatnonzero(has_change & ~is_listed)
        if indexes.size == 0:
            continue
        is_listed |= has_change

        reruns = test.select_confirmations(confirmations)
        rerun_order = np.array([_CONFIRMATION_ORDER[reruns.get(index)] for index in indexes.tolist()])
        indexes = indexes[np.lexsort((-np.abs(gains[indexes]), rerun_order))]  # The last key is the first to sort by.
        base_means, head_means = test.case_means
        yield _ChangeGroup(
            change=change,
            measure=test.measure,
            is_resource=test.is_resource,
            base=_CasesOnSide(pair.base.address, pair.base_positions[indexes], base_means[indexes]),
            head=_CasesOnSide(pair.head.address, pair.head_positions[indexes], head_means[indexes]),
            confirmations=[reruns.get(index) for index in indexes.tolist()],
        )
