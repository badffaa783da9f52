"""Apply what base's own scorers showed to a comparison in which head's scorers graded both sides."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from trialkit.analysis.paired.differences import ROUNDING, PairedTest
from trialkit.errors import quote_names
from trialkit.records.comparisons import Difference, GateOptions, ScorerChange
from trialkit.stats.paired import holm_adjust
from trialkit.stats.verdicts import ALPHA
from trialkit.values.jsonable import canonical_json
from trialkit.values.text import pluralize
from trialkit.views.numbers import describe_measure


def match_changes(tests: Sequence[PairedTest], changes: Sequence[ScorerChange]) -> dict[PairedTest, ScorerChange]:
    """Find the test that each change is about, and fill in the change's title and means from it."""
    by_key = {(change.eval, canonical_json(change.head_variant), change.measure): change for change in changes}
    matched = {}
    for test in tests:
        change = by_key.get((*test.pair.key, test.measure))
        if change:
            base, head = test.overall_means
            matched[test] = replace(change, title=test.pair.title, kind=test.kind, base=base, head=head)
    return matched


def without_false_gain(difference: Difference, change: ScorerChange) -> Difference:
    """Head is not better merely because its scorers reject base's outputs."""
    gain_is_real = change.diff > 0 and change.p < ALPHA
    if difference.verdict == "better" and not gain_is_real:
        return replace(difference, verdict="inconclusive")
    return difference


def hidden_regressions(changes: dict[PairedTest, ScorerChange], options: GateOptions) -> Iterator[str]:
    """Yield reasons for no verdict: drops that would break the gate, and that head's scorers cannot show."""
    gated = [change for test, change in changes.items() if test.gated]
    for change, p_adjusted in zip(gated, holm_adjust([change.p for change in gated]), strict=True):
        if change.hidden and _breaks_gate(change, p_adjusted, options):
            what = describe_measure(change.measure)
            yield (
                f"{change.title}: the changed scorers may hide a regression. Under its own scorers {what} at base is "
                f"{_format_mean(change.base_own)}, and head's give it {_format_mean(change.base)}. "
                f"Head scores lower than base's own result on {pluralize(len(change.hidden), 'case')}: "
                f"{quote_names(change.hidden, 5)}. "
                "Fix those, or merge the change to the scorers by itself."
            )


def _breaks_gate(change: ScorerChange, p_adjusted: float, options: GateOptions) -> bool:
    if "regression" in options.rules:
        return True
    if options.drop and change.diff <= -options.drop * (1 - ROUNDING):
        return True
    is_worse = change.diff < 0 and p_adjusted < ALPHA
    return "worse" in options.rules and (is_worse or change.persists)


def _format_mean(value: float | None) -> str:
    if value is None:
        return "unknown"
    return f"{value:.3g}"
