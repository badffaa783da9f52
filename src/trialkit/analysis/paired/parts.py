"""Compares the development and the held-out cases separately, to tell a real gain from one that was memorised."""

from collections.abc import Iterator, Sequence
from functools import cache

import numpy as np

from trialkit.analysis.holdout import flag_held_out
from trialkit.analysis.paired.case_arrays import Array
from trialkit.analysis.paired.differences import Confirmations, PairedTest, Scenario
from trialkit.analysis.paired.gate import adjust_p_values
from trialkit.analysis.paired.matching import Pair
from trialkit.records.comparisons import ComparisonVerdict, Difference, PartDifferences
from trialkit.values.text import pluralize
from trialkit.views.numbers import format_measure_name, format_number


def compare_parts(
    tests: Sequence[PairedTest], margin: float, confirmations: Confirmations
) -> dict[PairedTest, PartDifferences]:
    """Repeat each test of an eval with `holdout=` within each part. Aggregates, cost and time are not split."""
    splittable = [test for test in tests if _has_holdout(test) and test.kind != "aggregate" and not test.is_resource]
    flag_cases = cache(_flag_paired_cases)
    development_tests = [_restrict(test, ~flag_cases(test.pair)) for test in splittable]
    held_out_tests = [_restrict(test, flag_cases(test.pair)) for test in splittable]
    development = _compute_differences(development_tests, margin, confirmations)
    held_out = _compute_differences(held_out_tests, margin, confirmations)
    return dict(zip(splittable, map(PartDifferences, development, held_out), strict=True))


def is_unproven_gain(verdict: ComparisonVerdict, parts: PartDifferences, *, either_side: bool) -> bool:
    """Whether a verdict says that a side is better, and the held-out cases do not.

    Only head's gain needs such proof, unless neither side is the base, as in a ranking.
    """
    is_gain = verdict == "better" or (either_side and verdict == "worse")
    return is_gain and parts.held_out.verdict != verdict


def describe_unproven_gains(
    differences: dict[PairedTest, Difference], parts_by_test: dict[PairedTest, PartDifferences], *, either_side: bool
) -> Iterator[str]:
    """Yield a warning for each gated gain, overall or in the development part, that the held-out part lacks."""
    for test, difference in differences.items():
        if not test.gated or not _has_holdout(test):
            continue
        subject = f"{test.pair.title}: the gain in {format_measure_name(test.measure)}"
        if test.kind == "aggregate" and difference.verdict == "better":
            yield f"{subject} includes the development cases. To check it on the held-out ones, run --part held-out."
        parts = parts_by_test.get(test)
        if parts is None:
            continue
        verdicts = (difference.verdict, parts.development.verdict)
        if any(is_unproven_gain(verdict, parts, either_side=either_side) for verdict in verdicts):
            yield f"{subject} {_explain_unproven_gain(parts)}"


def describe_hidden_drops(parts_by_test: dict[PairedTest, PartDifferences]) -> Iterator[str]:
    """Yield each gated drop in the held-out part that a gain in the development part would otherwise cancel out."""
    for test, parts in parts_by_test.items():
        held_out = parts.held_out
        if test.gated and held_out.verdict == "worse" and parts.development.verdict == "better":
            measure = format_measure_name(test.measure)
            yield f"{test.pair.title}: {measure} is worse on the held-out cases ({_describe_change(held_out)})"


def _has_holdout(test: PairedTest) -> bool:
    return bool(test.pair.head.info.holdout or test.pair.base.info.holdout)


def _flag_paired_cases(pair: Pair) -> Array:
    """Return whether each paired case is held out, by head's split or else by base's."""
    side, positions = pair.head, pair.head_positions
    if not side.info.holdout:
        side, positions = pair.base, pair.base_positions
    flags: Array = np.frombuffer(flag_held_out(side.store, side.info), bool)[positions]
    return flags


def _restrict(test: PairedTest, is_included: Array) -> PairedTest:
    return PairedTest(test.pair, test.measure, gated=test.gated, indexes=np.flatnonzero(is_included))


def _compute_differences(tests: list[PairedTest], margin: float, confirmations: Confirmations) -> list[Difference]:
    adjusted_p_values = adjust_p_values(tests, Scenario.OBSERVED)
    return [test.difference(adjusted_p_values.get(test, test.result().p), margin, confirmations) for test in tests]


def _explain_unproven_gain(parts: PartDifferences) -> str:
    development = parts.development
    held_out = parts.held_out
    if held_out.n == 0:
        return "appears only in the development part, since no held-out case was compared."
    figures = f"(development: {_describe_change(development)}; held-out: {_describe_change(held_out)})"
    if _could_be_same_gain(development, held_out):
        return f"is not confirmed by the {pluralize(held_out.n, 'held-out case')} {figures}. More cases may confirm it."
    return f"appears only in the development part {figures}. The change may be overfitted to those cases."


def _could_be_same_gain(development: Difference, held_out: Difference) -> bool:
    """Whether the held-out part moved the same way, with an interval that includes the development part's change."""
    if not development.diff or not held_out.diff or development.diff * held_out.diff < 0:
        return False
    if held_out.low is None or held_out.high is None:
        return True
    return abs(development.diff) <= max(abs(held_out.low), abs(held_out.high))


def _describe_change(difference: Difference) -> str:
    base = format_number(difference.base, difference.kind)
    head = format_number(difference.head, difference.kind)
    return f"{base} → {head}, p = {difference.p_adjusted:.2g}"
