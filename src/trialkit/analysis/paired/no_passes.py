"""Find evals in which no case passes on either side. Such an eval cannot get worse, so it can catch no regression."""

from collections.abc import Sequence

from trialkit.analysis.paired.differences import PairedTest
from trialkit.analysis.paired.matching import Pair
from trialkit.analysis.paired.unknown_results import explain_unknown_results
from trialkit.records.comparisons import GateOptions
from trialkit.values.text import truncate

_ADVICE = "Check the app and the scorers: `trialkit show` lists the failures."


def explain_evals_without_passes(
    tests: Sequence[PairedTest], options: GateOptions, ranked: bool
) -> tuple[list[str], list[str]]:
    """Return reasons for no verdict if nothing passes in any eval, and warnings if that holds for only some."""
    rates = {test.pair: test for test in tests if test.measure == "pass_rate"}
    failing = [pair for pair, rate in rates.items() if rate.overall_means == (0, 0)]
    if not failing:
        return [], []

    evals_with_passes = {pair.eval for pair, rate in rates.items() if any(rate.overall_means)}
    if ranked:
        by_eval = {pair.eval: pair for pair in failing if pair.eval not in evals_with_passes}
        messages = [f"{name}: no case passes for any entrant{_describe_cause(pair)}." for name, pair in by_eval.items()]
    else:
        messages = [
            f"{pair.title}: no case passes on either side{_describe_cause(pair)}, so a regression could not be seen."
            for pair in failing
        ]
    if messages:
        messages[-1] += f" {_ADVICE}"

    if not evals_with_passes and not _named_score_has_values(tests, options):
        return messages, []
    return [], messages


def _named_score_has_values(tests: Sequence[PairedTest], options: GateOptions) -> bool:
    """A score that `--gate` names can still fall where no case reaches a pass, unless it is 0 too."""
    if not options.gate:
        return False
    return any(test.gated and test.kind != "metric" and any(test.overall_means) for test in tests)


def _describe_cause(pair: Pair) -> str:
    """Return the likeliest cause in parentheses, to add to a sentence."""
    explanation = explain_unknown_results(pair)
    causes = pair.head.summary.causes
    if not explanation and causes:
        return f" ({truncate(causes[0].cause, 200)})"
    return explanation
