"""Tests pairs of sides and applies the gate. Comparing two runs, comparing variants and ranking all end here."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from trialkit.analysis.baseline_evidence import BaselineEvidence, ResultKey
from trialkit.analysis.paired.breakdowns import compare_slices, list_changed_cases, total_suites
from trialkit.analysis.paired.differences import Confirmations, PairedTest, Scenario
from trialkit.analysis.paired.gate import (
    adjust_p_values,
    build_tests,
    check_gate,
    explain_missing_tests,
    find_one_sided_measures,
)
from trialkit.analysis.paired.leaderboard import build_ranking
from trialkit.analysis.paired.matching import Pair
from trialkit.analysis.paired.no_passes import explain_evals_without_passes
from trialkit.analysis.paired.parts import (
    compare_parts,
    describe_hidden_drops,
    describe_unproven_gains,
    is_unproven_gain,
)
from trialkit.analysis.paired.pooling import build_pools, pooled_differences
from trialkit.analysis.paired.rises import find_large_rises
from trialkit.analysis.paired.scorer_changes import hidden_regressions, match_changes, without_false_gain
from trialkit.analysis.paired.sides import Side
from trialkit.analysis.paired.what_differed import describe_caveats, describe_lost_cases, describe_unequal_cases
from trialkit.analysis.run_verdict import choose_status
from trialkit.records.comparisons import (
    Comparison,
    ComparisonVerdict,
    Difference,
    DisplayOptions,
    GateOptions,
    PooledDifference,
)
from trialkit.records.run_status import RunStatus
from trialkit.stats.verdicts import combine_verdicts

_EARLY_STOP_NOTE = "The run stopped as soon as the difference looked large, so the difference is overstated."


def compare_pairs(
    pairs: Sequence[Pair],
    options: GateOptions,
    display: DisplayOptions,
    evidence: BaselineEvidence,
    *,
    lost: Sequence[str] = (),
    doubts: Sequence[str] = (),
    groups: Sequence[Sequence[Side]] = (),
    ranked: bool = False,
) -> Comparison:
    """Compare each pair, and return one verdict for them all.

    `lost` and `doubts` are the lost coverage, and the reasons for no verdict, that the caller has already found.
    Each of the `groups`, or else each pair, gets a ranking. In a `ranked` comparison no side is the base, so the gate
    can fail only if `--fail-on` was given.
    """
    confirmations = dict(evidence.confirmations)
    early_verdicts = dict(evidence.early_verdicts)
    tests = build_tests(pairs, options)
    gated_tests = [test for test in tests if test.gated]
    differences = _compute_differences(tests, options.margin, confirmations, early_verdicts, ranked)
    scorer_changes = match_changes(tests, evidence.scorer_changes)
    for test, change in scorer_changes.items():
        differences[test] = without_false_gain(differences[test], change)

    can_fail = not ranked or bool(options.fail_on)
    parts = compare_parts(tests, options.margin, confirmations)
    holdout_warnings = list(describe_unproven_gains(differences, parts, either_side=not can_fail))
    for test in parts:
        if is_unproven_gain(differences[test].verdict, parts[test], either_side=not can_fail):
            differences[test] = replace(differences[test], verdict="inconclusive")

    # An eval that stopped early overstates its difference, so it is tested only by itself.
    stopped_evals = {eval for eval, _, _ in early_verdicts}
    pools = [] if ranked else build_pools([test for test in tests if test.pair.eval not in stopped_evals])
    pooled = pooled_differences(pools, gated_tests, Scenario.OBSERVED, options.margin)
    gain_may_be_from_scorers = any(differences[test].verdict != "better" for test in scorer_changes if test.gated)
    if gain_may_be_from_scorers or holdout_warnings:
        pooled = [_without_gain(difference) for difference in pooled]

    lost = list(lost)
    for pair in pairs:
        lost.extend(describe_unequal_cases(pair) if ranked else describe_lost_cases(pair))

    failures, all_doubts = check_gate(
        differences, pools, options, confirmations, stopped_early=bool(early_verdicts), can_fail=can_fail
    )
    hidden_drops = list(describe_hidden_drops(parts)) if can_fail else []
    if "worse" in options.rules:
        failures.extend(hidden_drops)
    if lost and "lost" in options.rules:
        failures.append("coverage was lost (--fail-on lost)")
    no_pass_doubts, warnings = explain_evals_without_passes(tests, options, ranked)
    all_doubts.extend(find_one_sided_measures(pairs, options))
    all_doubts.extend(explain_missing_tests(pairs, options))
    all_doubts.extend(doubts)
    all_doubts.extend(hidden_regressions(scorer_changes, options))
    all_doubts.extend(no_pass_doubts)
    status = choose_status(failures, all_doubts)

    stopped_early = bool(early_verdicts) or any(pair.head.run.stopped_early for pair in pairs)
    notes = [_EARLY_STOP_NOTE] if stopped_early else []
    for pair in pairs:
        notes.extend(describe_caveats(pair))
    groups = groups or [(pair.base, pair.head) for pair in pairs]
    verdict = _decide_overall_verdict([differences[test] for test in gated_tests], pooled, status)
    return Comparison(
        verdict="worse" if hidden_drops else verdict,
        status=status,
        comparisons=list(differences.values()),
        reasons=list(dict.fromkeys(failures + all_doubts)),
        lost=list(dict.fromkeys(lost)),
        ranked=ranked,
        rankings=[build_ranking(sides, differences, options.gate) for sides in groups],
        changed_cases=[] if ranked else list_changed_cases(tests, confirmations, display.limit),
        slices=compare_slices(tests, display.slice, options.margin, confirmations),
        suites=[] if ranked else total_suites(differences),
        pooled=pooled,
        rises=[] if ranked else list(find_large_rises(pairs, options.margin)),
        scorer_changes=list(scorer_changes.values()),
        parts=[parts[test] for test in gated_tests if test in parts],
        warnings=[*warnings, *holdout_warnings],
        stopped_early=stopped_early,
        notes=list(dict.fromkeys(notes)),
    )


def _compute_differences(
    tests: list[PairedTest],
    margin: float,
    confirmations: Confirmations,
    early_verdicts: Mapping[ResultKey, ComparisonVerdict],
    ranked: bool,
) -> dict[PairedTest, Difference]:
    adjusted_p_values = adjust_p_values(tests, Scenario.OBSERVED)
    gated_count = 0 if ranked else len(adjusted_p_values)  # A ranking gets no power analysis.
    differences = {}
    for test in tests:
        p_adjusted = adjusted_p_values.get(test, test.result().p)
        difference = test.difference(p_adjusted, margin, confirmations, gated_count)
        # An early verdict stands, because it came from a test that allows for looking after every case.
        early_verdict = early_verdicts.get((*test.pair.key, test.measure))
        if early_verdict:
            difference = replace(
                difference, verdict=early_verdict, detectable_drop=None, more_cases=None, more_repeats=None
            )
        differences[test] = difference
    return differences


def _without_gain(difference: PooledDifference) -> PooledDifference:
    if difference.verdict == "better":
        return replace(difference, verdict="inconclusive")
    return difference


def _decide_overall_verdict(
    gated: list[Difference], pooled: list[PooledDifference], status: RunStatus
) -> ComparisonVerdict:
    verdict = combine_verdicts(difference.verdict for difference in gated)
    if verdict == "worse" or any(difference.verdict == "worse" for difference in pooled):
        return "worse"
    if status == "incomplete":
        return "inconclusive"
    return verdict
