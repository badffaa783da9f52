"""A slice is the cases that share a value of some field. This finds an eval's slices, and summarises each."""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from trialkit.analysis.running_means import ScoreAccumulator, TrialValues
from trialkit.analysis.variant_summary import PASS_VALUES
from trialkit.errors import UsageError
from trialkit.records.cases import Case
from trialkit.records.run_summaries import Estimate, SliceSummary
from trialkit.store.batches import Batch
from trialkit.values.jsonable import to_text

MAX_SLICES = 500
NO_VALUE_LABEL = "(none)"

PositionsByLabel = Mapping[str, Sequence[int]]
"""For each slice's label, the positions of its cases in their dataset."""


def group_positions(cases: Iterable[Case], field: str, option: str) -> PositionsByLabel:
    """Return the slices in the order in which they are shown. `option` is what an error calls the choice of field."""
    positions: defaultdict[str, array[int]] = defaultdict(lambda: array("I"))
    for position, case in enumerate(cases):
        for label in _get_labels(case, field):
            positions[label].append(position)
        if len(positions) > MAX_SLICES:
            raise UsageError(f"{option}: it has over {MAX_SLICES} values, which is the limit")
    return {label: positions[label] for label in sorted(positions, key=label_sort_key)}


def label_sort_key(label: str) -> tuple[bool, int, str]:
    """Sort words alphabetically, then whole numbers by size, and put the cases with no value last."""
    digits = len(label) if label.isdigit() else 0
    return label == NO_VALUE_LABEL, digits, label.casefold()


def _get_labels(case: Case, field: str) -> list[str]:
    """Return the slices that a case is in. A case whose field is a list is in a slice for each item."""
    value = case.get(field)
    if field == "tags" or (field == "tag" and value is None):
        values = list(case.tags)
    elif isinstance(value, list):
        values = value
    else:
        values = [value]
    texts = [to_text(item).strip() for item in values if item is not None]
    labels = [text for text in dict.fromkeys(texts) if text]
    return labels or [NO_VALUE_LABEL]


def summarise_slices(
    slices: PositionsByLabel, batches: Iterable[Batch], clusters: Sequence[int], repeats: int
) -> list[SliceSummary]:
    """Return the pass rate of each slice, in one pass over a variant's trials."""
    labels_by_position: defaultdict[int, list[str]] = defaultdict(list)
    for label, positions in slices.items():
        for position in positions:
            labels_by_position[position].append(label)

    pass_rates = {label: ScoreAccumulator(clusters) for label in slices}
    error_counts = dict.fromkeys(slices, 0)
    for batch in batches:
        passes: defaultdict[str, TrialValues] = defaultdict(list)
        for position, trial in zip(batch.positions, batch.summaries, strict=True):
            if trial.status not in PASS_VALUES:
                continue
            for label in labels_by_position[position]:
                passes[label].append((position, PASS_VALUES[trial.status]))
                if trial.status == "errored":
                    error_counts[label] += 1
        for label, values in passes.items():
            pass_rates[label].add(values)

    summaries = []
    for label, positions in slices.items():
        pass_rate = Estimate(**pass_rates[label].estimate_fields(len(positions) * repeats))
        summaries.append(SliceSummary(label, len(positions), error_counts[label], pass_rate))
    return summaries
