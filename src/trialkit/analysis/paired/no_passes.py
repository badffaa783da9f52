"""Find evals in which no case passes on either side. Such an eval cannot get worse, so it guards nothing."""

from collections.abc import Sequence

from trialkit.analysis.paired.differences import PairedTest
from trialkit.analysis.paired.gate import causes
from trialkit.analysis.paired.matching import Pair
from trialkit.records.comparisons import GateOptions
from trialkit.values.text import truncate

_ADVICE = "Check the app and the scorers: `trialkit show` lists the failures."


def check_passes(contrasts: Sequence[PairedTest], options: GateOptions, ranked: bool) -> tuple[list[str], list[str]]:
    """Return reasons for no verdict if nothing passes in any eval, and warnings if that holds for only some."""
    rates = {contrast.pair: contrast for contrast in contrasts if contrast.measure == "pass_rate"}
    failing = [pair for pair, rate in rates.items() if rate.levels == (0, 0)]
    if not failing:
        return [], []

    nothing_passes = not any(any(rate.levels) for rate in rates.values())
    if ranked:
        with_passes = {pair.eval for pair, rate in rates.items() if any(rate.levels)}
        by_eval = {pair.eval: pair for pair in failing if pair.eval not in with_passes}
        messages = [f"{name}: no case passes for any entrant{_cause(pair)}." for name, pair in by_eval.items()]
    else:
        messages = [
            f"{pair.title}: no case passes on either side{_cause(pair)}, so a regression could not be seen."
            for pair in failing
        ]
    if messages:
        messages[-1] += f" {_ADVICE}"

    if nothing_passes and not _named_score_has_values(contrasts, options):
        return messages, []
    return [], messages


def _named_score_has_values(contrasts: Sequence[PairedTest], options: GateOptions) -> bool:
    """A score that `--gate` names can still fall where no case reaches a pass, unless it is 0 too."""
    if not options.gate:
        return False
    return any(contrast.gated and contrast.kind != "metric" and any(contrast.levels) for contrast in contrasts)


def _cause(pair: Pair) -> str:
    if errors := causes(pair):
        return errors
    for cause in pair.head.tally.causes:
        return f" ({truncate(cause.cause, 200)})"
    return ""
