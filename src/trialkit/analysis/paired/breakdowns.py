"""Breaks a comparison down into its changed cases, its slices and its suites."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from typing import Literal, NamedTuple

import numpy as np
from msgspec.structs import astuple

from trialkit.analysis.paired.case_arrays import Array
from trialkit.analysis.paired.differences import Confirmations, PairedTest
from trialkit.analysis.paired.matching import Pair
from trialkit.analysis.paired.resources import read_resource
from trialkit.analysis.paired.sides import Side
from trialkit.analysis.queries import join_failure_causes
from trialkit.analysis.slices import NO_VALUE_LABEL, PositionsByLabel, group_positions, label_sort_key
from trialkit.errors import UsageError, did_you_mean, quote_names
from trialkit.records.cases import Case, find_field
from trialkit.records.comparisons import (
    CaseCounts,
    CaseResult,
    ChangedCase,
    Confirmation,
    Difference,
    Slice,
    SuiteTotal,
)
from trialkit.records.trial_summaries import TrialSummary
from trialkit.values.jsonable import canonical_json, to_text
from trialkit.values.text import truncate_middle

_MAX_TEXT_CHARACTERS = 2000
_CHANGE_ORDER = ("confirmed", "regressed", "flaky", "fixed")
# An error is between the two, so that a clear pass or failure is preferred as an example.
_EXAMPLE_VALUE_BY_STATUS = {"passed": 1.0, "errored": 0.5, "failed": 0.0}


class CaseOnSide(NamedTuple):
    """A case's position in one side's dataset, and its mean of some measure there."""

    side: Side
    position: int
    mean: float


class _Change(NamedTuple):
    """A paired case whose result changed."""

    test: PairedTest
    case_index: int
    gain: float
    confirmation: Confirmation | None

    def sort_key(self) -> tuple[int, float]:
        kind: str = self.confirmation or "regressed"
        if self.gain > 0:
            kind = "fixed"
        return _CHANGE_ORDER.index(kind), -abs(self.gain)


def list_changed_cases(tests: Sequence[PairedTest], confirmations: Confirmations, limit: int) -> list[ChangedCase]:
    """Return the cases that changed in a gated measure, in `_CHANGE_ORDER` and then with the largest change first."""
    changes: dict[tuple[Pair, int], _Change] = {}
    for test in tests:
        if not test.gated:
            continue
        gains = test.result().gains
        reruns = test.select_confirmations(confirmations)
        # Only these can be among the first `limit`, so the other cases are never looked at.
        regressed = _find_largest(gains, gains < 0, limit + len(reruns))
        fixed = _find_largest(gains, gains > 0, limit)
        for index in [*reruns, *regressed, *fixed]:
            # A case is listed once, under the first measure in which it changed.
            changes.setdefault((test.pair, index), _Change(test, index, gains[index], reruns.get(index)))
    ordered = sorted(changes.values(), key=_Change.sort_key)
    return [_describe_change(change) for change in ordered[:limit]]


def _find_largest(gains: Array, selected: Array, limit: int) -> list[int]:
    """Return the indexes of the largest of the selected changes."""
    indexes = np.flatnonzero(selected)
    order = np.argsort(-np.abs(gains[indexes]), kind="stable")
    largest: list[int] = indexes[order[:limit]].tolist()
    return largest


def _describe_change(change: _Change) -> ChangedCase:
    test = change.test
    pair = test.pair
    index = change.case_index
    base_means, head_means = test.case_means
    return describe_changed_case(
        CaseOnSide(pair.base, int(pair.base_positions[index]), float(base_means[index])),
        CaseOnSide(pair.head, int(pair.head_positions[index]), float(head_means[index])),
        measure=test.measure,
        is_resource=test.is_resource,
        change="regressed" if change.gain < 0 else "fixed",
        confirmation=change.confirmation,
    )


def describe_changed_case(
    base: CaseOnSide,
    head: CaseOnSide,
    *,
    measure: str,
    is_resource: bool,
    change: Literal["regressed", "fixed"],
    confirmation: Confirmation | None,
) -> ChangedCase:
    """Read a changed case's input, and an output from each side."""
    case = head.side.read_case(head.position)
    fields = {name: value for name, value in case.fields.items() if name != "id"}
    return ChangedCase(
        eval=head.side.info.name,
        case=case.id,
        measure=measure,
        base_variant=base.side.variant,
        head_variant=head.side.variant,
        change=change,
        confirmation=confirmation,
        input=truncate_middle(to_text(fields), _MAX_TEXT_CHARACTERS),
        base=_describe_case(base, measure, is_resource, show_highest=base.mean > head.mean),
        head=_describe_case(head, measure, is_resource, show_highest=head.mean > base.mean),
    )


def _describe_case(case: CaseOnSide, measure: str, is_resource: bool, show_highest: bool) -> CaseResult:
    """Describe a case by the repeat that shows the change best: its highest or its lowest."""
    side, position, mean = case
    candidates = []
    for trial in side.read_trials(position):
        value = read_resource(trial, measure, side.summary) if is_resource else _get_example_value(trial, measure)
        if value is not None:
            candidates.append((value, trial))
    choose = max if show_highest else min
    _, example = choose(candidates, key=lambda candidate: candidate[0])

    stored = side.store.trials.get(example.id)
    output = None
    if stored and stored.trial.output is not None:
        output = truncate_middle(to_text(stored.trial.output), _MAX_TEXT_CHARACTERS)
    return CaseResult(mean, example.id, example.status, output, join_failure_causes(example.failure_causes))


def _get_example_value(trial: TrialSummary, measure: str) -> float | None:
    if measure == "pass_rate":
        return _EXAMPLE_VALUE_BY_STATUS.get(trial.status)
    if measure in trial.scores:
        return trial.scores[measure]
    if measure in trial.metrics:
        return trial.metrics[measure].value
    return None


def compare_slices(
    tests: Sequence[PairedTest], fields: list[str], margin: float, confirmations: Confirmations
) -> list[Slice]:
    """Test the gated measures within each value of each field. The p-values are not adjusted."""
    if not tests:
        return []
    head_sides = list(dict.fromkeys(test.pair.head for test in tests))
    sliceable = [test for test in tests if test.gated and test.kind != "aggregate"]
    find_slices = cache(_group_positions_by_label)

    slices: list[Slice] = []
    for field in dict.fromkeys(fields):
        _check_field_exists(field, head_sides)
        differences: defaultdict[str, list[Difference]] = defaultdict(list)
        for test in sliceable:
            positions_by_label = find_slices(test.pair.head, field)
            if set(positions_by_label) == {NO_VALUE_LABEL}:
                continue  # The field belongs to another eval.
            for label, positions in positions_by_label.items():
                indexes = np.flatnonzero(np.isin(test.pair.head_positions, positions))
                if indexes.size:
                    slice_test = PairedTest(test.pair, test.measure, indexes=indexes)
                    differences[label].append(slice_test.difference(slice_test.result().p, margin, confirmations))
        slices.extend(Slice(field, label, differences[label]) for label in sorted(differences, key=label_sort_key))
    return slices


def _group_positions_by_label(side: Side, field: str) -> PositionsByLabel:
    return group_positions(side.store.cases.iter_cases(side.info.dataset), field, f"--slice {field}")


def _check_field_exists(field: str, sides: list[Side]) -> None:
    known: dict[str, None] = {}
    for case in _iter_cases(sides):
        if find_field(field, case.fields) or (field == "tag" and case.tags):
            return
        known.update(dict.fromkeys(case.fields))
    raise UsageError(f"--slice {field}: the cases have the fields {quote_names(known)}.{did_you_mean(field, known)}")


def _iter_cases(sides: list[Side]) -> Iterator[Case]:
    """Yield the cases of the sides' datasets, reading each dataset once."""
    store_by_dataset = {side.info.dataset: side.store for side in sides}
    for dataset, store in store_by_dataset.items():
        yield from store.cases.iter_cases(dataset)


def total_suites(differences: dict[PairedTest, Difference]) -> list[SuiteTotal]:
    """Return the pass rate over all the cases of each suite, for each pair of variants."""
    groups = defaultdict(list)
    for test, difference in differences.items():
        suite = test.pair.head.info.suite
        if suite and difference.measure == "pass_rate":
            variants = canonical_json([difference.base_variant, difference.head_variant])
            groups[suite, variants].append(difference)
    return [_total_suite(suite, members) for (suite, _), members in groups.items()]


def _total_suite(suite: str, members: list[Difference]) -> SuiteTotal:
    case_count = sum(member.n for member in members)
    base_mean = head_mean = None
    if case_count:
        base_mean = sum((member.base or 0) * member.n for member in members) / case_count
        head_mean = sum((member.head or 0) * member.n for member in members) / case_count
    counts_by_field = zip(*(astuple(member.cases) for member in members), strict=True)
    cases = CaseCounts(*map(sum, counts_by_field))
    return SuiteTotal(suite, members[0].base_variant, members[0].head_variant, case_count, base_mean, head_mean, cases)
