"""Decides whether a comparison passes. It passes or fails only if it would do so whatever the unknown trials did."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from trialkit.analysis.gate import list_measure_names, match_measures
from trialkit.analysis.paired.differences import ROUNDING, Confirmations, PairedTest, Scenario
from trialkit.analysis.paired.matching import Pair
from trialkit.analysis.paired.pooling import Pool, pooled_differences
from trialkit.analysis.paired.resources import RESOURCE_UNITS, explain_unknown_resource
from trialkit.analysis.paired.unknown_results import explain_unknown_results
from trialkit.errors import UsageError, did_you_mean, quote_names
from trialkit.records.comparisons import ComparisonVerdict, Difference, GateOptions, MeasureKind
from trialkit.records.stop_reasons import SUBMITTED
from trialkit.stats.paired import holm_adjust
from trialkit.values.text import pluralize
from trialkit.views.measures import choose_ranking_measure
from trialkit.views.numbers import describe_measure, format_change, format_threshold


class GateResult(NamedTuple):
    """A gate passes if both lists are empty."""

    failures: list[str]
    doubts: list[str]
    """Why the gate cannot be said to pass."""


def build_tests(pairs: Sequence[Pair], options: GateOptions) -> list[PairedTest]:
    """Return a test for each measure of each pair, marking those that the gate applies to."""
    if pairs:
        _check_gate_names(pairs, options.gate)
    evals_without_tests = find_evals_without_tests(pairs)
    tests: list[PairedTest] = []
    for pair in pairs:
        if options.gate:
            gated = [measure for name in options.gate for measure in match_measures(name, pair.measures)]
        elif pair.eval in evals_without_tests:
            gated = [SUBMITTED]
        else:
            gated = pair.gated_by_default()
        tests.extend(PairedTest(pair, measure, gated=measure in gated) for measure in pair.measures)
        tests.extend(PairedTest(pair, name, gated=True) for name in pair.resources if name in options.gate)

    gates_only_rates = all(test.kind in ("rate", "score") for test in tests if test.gated)
    if options.drop and options.drop > 1 and gates_only_rates:
        raise UsageError(f"no rate can drop by {options.drop:g}. For points, write drop={options.drop:g}%")
    return tests


def find_evals_without_tests(pairs: Sequence[Pair]) -> list[str]:
    """Return the benchmarks in which no side has a score, and which are therefore compared by `submitted`."""
    results_by_eval = defaultdict(list)
    for pair in pairs:
        results_by_eval[pair.eval].extend([pair.base.summary, pair.head.summary])
    return [eval for eval, results in results_by_eval.items() if choose_ranking_measure(results) == SUBMITTED]


def explain_missing_tests(pairs: Sequence[Pair], options: GateOptions) -> Iterator[str]:
    """Yield a doubt for each benchmark with no tests, unless the user chose to gate on finishing alone."""
    if SUBMITTED in options.gate:
        return
    for eval in find_evals_without_tests(pairs):
        yield (
            f"{eval}: no trial was scored, so this shows which attempts finished and not which were right. "
            "If that is enough, pass --gate submitted."
        )


def _check_gate_names(pairs: Sequence[Pair], names: Sequence[str]) -> None:
    sides = [side for pair in pairs for side in (pair.base, pair.head)]
    known = list(dict.fromkeys(measure for side in sides for measure in list_measure_names(side.summary)))
    known.extend(resource for resource in RESOURCE_UNITS if resource not in known)
    for name in names:
        if match_measures(name, known):
            continue
        # The measure may be absent because the aggregate that gives it raised an error.
        aggregate_errors = [error for side in sides for error in side.aggregates.errors.items()]
        if aggregate_errors:
            aggregate, error = aggregate_errors[0]
            hint = f' The aggregate "{aggregate}" {error}.'
        else:
            hint = did_you_mean(name, known)
        raise UsageError(f"--gate {name}: the measures are {quote_names(known)}.{hint}")


def adjust_p_values(tests: Sequence[PairedTest], scenario: Scenario) -> dict[PairedTest, float]:
    """Return the p-values of the gated tests, adjusted for multiple comparisons by Holm's method."""
    gated = [test for test in tests if test.gated]
    adjusted = holm_adjust([test.result(scenario).p for test in gated])
    return dict(zip(gated, adjusted, strict=True))


def check_gate(
    differences: dict[PairedTest, Difference],
    pools: Sequence[Pool],
    options: GateOptions,
    confirmations: Confirmations,
    *,
    stopped_early: bool,
    can_fail: bool,
) -> GateResult:
    """Apply the gate's rules in every scenario. If the scenarios disagree, that is a doubt and not a failure."""
    gated = [test for test in differences if test.gated]
    doubts = [reason for reason in map(_explain_untestable, gated) if reason]
    if not can_fail:
        return GateResult([], doubts)

    violations: dict[Scenario, list[str]] = {}
    for scenario in Scenario:
        found = []
        for test, p_adjusted in adjust_p_values(gated, scenario).items():
            observed = differences[test].verdict
            # The verdict that stopped a run early rests on the cases before the stop, which were all known.
            if scenario == Scenario.OBSERVED or (stopped_early and observed == "worse"):
                verdict = observed
            else:
                verdict = test.verdict(scenario, p_adjusted, options.margin)
            if verdict == "better" and not test.uncertain_count:
                verdict = observed  # `observed` already discounts a gain that is only due to changed scorers.
            for violation in _find_violations(test, scenario, verdict, p_adjusted, options, confirmations):
                found.append(f"{test.pair.title}: {violation}")
        if not found and "worse" in options.rules:
            found.extend(_find_pooled_violations(pools, gated, scenario, options.margin))
        violations[scenario] = found

    if all(violations.values()):
        return GateResult(violations[Scenario.OBSERVED], doubts)
    if any(violations.values()):
        uncertain_by_pair = {test.pair: test.uncertain_count for test in gated if test.uncertain_count}
        for pair, count in uncertain_by_pair.items():
            cases = pluralize(count, "case")
            causes = explain_unknown_results(pair)
            doubts.append(f"{pair.title}: the verdict depends on {cases} with an unknown result{causes}")
    return GateResult([], doubts)


def _find_violations(
    test: PairedTest,
    scenario: Scenario,
    verdict: ComparisonVerdict,
    p_adjusted: float,
    options: GateOptions,
    confirmations: Confirmations,
) -> Iterator[str]:
    """Yield each `--fail-on` rule that a test breaks in one scenario, in words."""
    interval = test.result(scenario).interval
    if interval is None:
        return
    measure = describe_measure(test.measure)
    reruns = test.select_confirmations(confirmations, scenario)

    if "worse" in options.rules:
        if verdict == "worse":
            yield f"{measure} is worse ({_describe_change(interval.mean, test.kind)}, p = {p_adjusted:.2g})"
        confirmed = [test.pair.case_id(index) for index, rerun in reruns.items() if rerun == "confirmed"]
        is_named_score = bool(options.gate) and test.kind != "metric"
        if confirmed and (test.measure == "pass_rate" or is_named_score):
            cases = pluralize(len(confirmed), "case")
            yield f"{cases} broke, and stayed broken when run again: {quote_names(confirmed)}"

    if "inconclusive" in options.rules and verdict == "inconclusive":
        yield f"{measure} is inconclusive (--fail-on inconclusive)"

    if "regression" in options.rules:
        regressed = len(test.find_regressions(scenario)) - list(reruns.values()).count("flaky")
        if regressed:
            yield f"{pluralize(regressed, 'case')} regressed in {measure} (--fail-on regression)"
        if test.kind == "aggregate" and interval.mean < -ROUNDING:
            yield f"{measure} fell by {-interval.mean:.3g} (--fail-on regression)"

    drop = -interval.mean * test.sign
    allowed_drop = options.drop or 0
    if test.is_resource:  # Dollars, tokens and seconds have no common scale, so the limit is a share of base's mean.
        base_mean, _ = test.overall_means
        allowed_drop *= base_mean or 0
    if options.drop and drop > 0 and drop >= allowed_drop * (1 - ROUNDING):
        amount = _describe_change(drop, test.kind).removeprefix("+")
        yield f"{measure} is worse by {amount} (--fail-on drop={format_threshold(options.drop, test.kind)})"


def _describe_change(change: float, kind: MeasureKind) -> str:
    if kind == "rate":
        return f"{format_change(change, kind)} points"
    return f"{change:+.3g}"


def _find_pooled_violations(
    pools: Sequence[Pool], gated: Sequence[PairedTest], scenario: Scenario, margin: float
) -> Iterator[str]:
    for pooled in pooled_differences(pools, gated, scenario, margin):
        if pooled.verdict == "worse":
            measure = describe_measure(pooled.measure)
            evidence = f"{_describe_change(pooled.diff or 0, pooled.kind)}, p = {pooled.p_adjusted:.2g}"
            yield f"{pooled.title}: {measure} is worse over {pooled.evals:,} evals together ({evidence})"


def _explain_untestable(test: PairedTest) -> str:
    """Return why a test could not be carried out, or an empty string if it could."""
    pair = test.pair
    edited = len(pair.edited_ids)
    if pair.paired_count == 0:
        counts = {"only at base": len(pair.removed_ids), "only at head": pair.new_count, "edited": edited}
        details = ", ".join(f"{count:,} {label}" for label, count in counts.items() if count)
        return f"{pair.title}: no case in common ({details})"
    if edited > pair.paired_count:
        return (
            f"{pair.title}: most cases ({edited:,}) were edited between the runs, and were not compared. "
            "Run base on the current cases, as `run --base` with a git ref does."
        )
    if pair.base.only_crashed:
        return f"{pair.title}: none of base's trials finished without an error{explain_unknown_results(pair)}"

    if test.is_resource and test.uncertain_count:
        # An unknown amount has no upper bound, so no scenario is the worst.
        cases = pluralize(test.uncertain_count, "case")
        reason = explain_unknown_resource(test.measure, [pair.head.summary, pair.base.summary])
        return f"{pair.title}: {test.measure} is gated, and is unknown for {cases}. {reason}"

    has_result = test.result().interval is not None
    if test.kind == "aggregate" and (test.uncertain_count or not has_result):
        return (
            f"{pair.title}: {test.measure} is an aggregate, "
            "which pairs only where both sides finished the very same cases"
        )
    if not has_result:
        return f"{pair.title}: no case has a value of {test.measure} on both sides{explain_unknown_results(pair)}"
    return ""


def find_one_sided_measures(pairs: Sequence[Pair], options: GateOptions) -> Iterator[str]:
    """Yield a doubt for each measure that `--gate` names and that one side lacks."""
    for pair in pairs:
        for name in options.gate:
            for measure in match_measures(name, pair.base.measures | pair.head.measures):
                if measure not in pair.measures:
                    lacking_side = "head" if measure in pair.base.measures else "base"
                    yield f"{pair.title}: {measure} is gated, and {lacking_side} lacks it"
