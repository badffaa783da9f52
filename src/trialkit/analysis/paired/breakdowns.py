"""The parts of a comparison: its changed cases, its slices and its suites."""

from array import array
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import islice

import numpy as np
from msgspec.structs import astuple

from trialkit.analysis.paired.differences import Confirmations, PairedTest
from trialkit.analysis.paired.side_arrays import Side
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

MOST_SLICES = 500
_LONGEST = 2000
_NONE = "(none)"


def changed_cases(contrasts: Sequence[PairedTest], confirmations: Confirmations, most: int) -> list[ChangedCase]:
    """Of the gated measures: confirmed first, then regressed, flaky and fixed, the largest moves first in each."""
    found: dict[tuple[int, int], tuple[tuple[int, float], PairedTest, int, Confirmation | None]] = {}
    for contrast in contrasts:
        if contrast.gated:
            gains, shown = contrast.reading().gains, contrast.shown(confirmations)
            fell, rose = np.flatnonzero(gains < 0), np.flatnonzero(gains > 0)
            largest = [moved[np.argsort(-np.abs(gains[moved]), kind="stable")] for moved in (fell, rose)]
            for index in [*shown, *largest[0][: most + len(shown)].tolist(), *largest[1][:most].tolist()]:
                order = 3 if gains[index] > 0 else {"confirmed": 0, None: 1, "flaky": 2}[shown.get(index)]
                entry = ((order, -abs(gains[index])), contrast, index, shown.get(index))
                found.setdefault((id(contrast.pair), index), entry)
    return [_changed(*entry[1:]) for entry in islice(sorted(found.values(), key=lambda entry: entry[0]), most)]


def _changed(contrast: PairedTest, index: int, confirmation: Confirmation | None) -> ChangedCase:
    pair, (before, after) = contrast.pair, (float(means[index]) for means in contrast.means)
    case = pair.head.case(pair.at_head[index])
    return ChangedCase(
        pair.eval,
        case.id,
        contrast.measure,
        pair.base.variant,
        pair.head.variant,
        "regressed" if contrast.reading().gains[index] < 0 else "fixed",
        confirmation,
        truncate_middle(to_text({name: value for name, value in case.fields.items() if name != "id"}), _LONGEST),
        _outcome(pair.base, pair.at_base[index], contrast.measure, before, before > after),
        _outcome(pair.head, pair.at_head[index], contrast.measure, after, after > before),
    )


def _outcome(side: Side, position: int, measure: str, mean: float, highest: bool) -> CaseResult:
    def value(brief: TrialSummary) -> float | None:
        if measure == "pass_rate":
            return {"passed": 1.0, "failed": 0.0, "errored": 0.5}.get(brief.status)
        return brief.scores.get(measure, brief.metrics[measure].value if measure in brief.metrics else None)

    valued = [brief for brief in side.briefs(position) if value(brief) is not None]
    brief = (max if highest else min)(valued, key=lambda brief: value(brief) or 0)
    result = side.store.trials.get(brief.id)
    output = (
        None if not result or result.trial.output is None else truncate_middle(to_text(result.trial.output), _LONGEST)
    )
    reason = "; ".join(": ".join(filter(None, fault)) for fault in brief.failure_causes)
    return CaseResult(mean, brief.id, brief.status, output, reason)


def slices(
    contrasts: Sequence[PairedTest], fields: list[str], margin: float, confirmations: Confirmations
) -> list[Slice]:
    """The gated measures within each value of each field. Their p values are not adjusted."""

    @cache
    def labelled(side: Side, field: str) -> dict[str, Sequence[int]]:
        """The positions of the cases that have each value."""
        members = defaultdict[str, "array[int]"](lambda: array("I"))
        for position, case in enumerate(side.store.cases.iter_cases(side.info.dataset)):
            for label in _labels(case, field):
                members[label].append(position)
            if len(members) > MOST_SLICES:
                raise UsageError(f"--slice {field}: it has over {MOST_SLICES} values, which is the most")
        return dict(members)

    made = []
    for field in dict.fromkeys(fields) if contrasts else ():
        found: defaultdict[str, list[Difference]] = defaultdict(list)
        _refuse_unknown(field, list({contrast.pair.head: None for contrast in contrasts}))
        for contrast in (each for each in contrasts if each.gated and each.kind != "aggregate"):
            pair = contrast.pair
            members = labelled(pair.head, field)
            for label, positions in members.items() if set(members) != {_NONE} else ():
                if not (indexes := np.flatnonzero(np.isin(pair.at_head, positions))).size:
                    continue
                part = PairedTest(pair, contrast.measure, within=indexes)
                found[label].append(part.difference(part.reading().p, margin, confirmations))
        made += [Slice(field, label, found[label]) for label in sorted(found, key=_natural)]
    return made


def _natural(label: str) -> tuple[bool, int, str]:
    return label == _NONE, len(label) if label.isdigit() else 0, label.casefold()


def _labels(case: Case, field: str) -> list[str]:
    value = case.get(field)
    values = (
        case.tags
        if field == "tags" or (field == "tag" and value is None)
        else value
        if isinstance(value, list)
        else [value]
    )
    return list(dict.fromkeys(filter(None, (to_text(v).strip() for v in values if v is not None)))) or [_NONE]


def _refuse_unknown(field: str, sides: list[Side]) -> None:
    known: dict[str, None] = {}
    for case in _cases(sides):
        if find_field(field, case.fields) or (field == "tag" and case.tags):
            return
        known |= dict.fromkeys(case.fields)
    raise UsageError(f"--slice {field}: the cases have the fields {quote_names(known)}.{did_you_mean(field, known)}")


def _cases(sides: list[Side]) -> Iterator[Case]:
    for side in {side.info.dataset: side for side in sides}.values():
        yield from side.store.cases.iter_cases(side.info.dataset)


def suite_totals(found: dict[PairedTest, Difference]) -> list[SuiteTotal]:
    suites = defaultdict(list)
    for contrast, each in found.items():
        if (suite := contrast.pair.head.info.suite) and each.measure == "pass_rate":
            suites[suite, canonical_json([each.base_variant, each.head_variant])].append(each)
    return [_total(suite, members) for (suite, _), members in suites.items()]


def _total(suite: str, members: list[Difference]) -> SuiteTotal:
    n, first = sum(each.n for each in members), members[0]
    base = sum((each.base or 0) * each.n for each in members) / n if n else None
    head = sum((each.head or 0) * each.n for each in members) / n if n else None
    cases = CaseCounts(*map(sum, zip(*(astuple(each.cases) for each in members), strict=True)))
    return SuiteTotal(suite, first.base_variant, first.head_variant, n, base, head, cases)
