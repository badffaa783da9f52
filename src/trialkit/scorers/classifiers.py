"""Measures of a classifier over all its trials."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

from trialkit.scorers.answers import answer_in
from trialkit.scorers.reading import normal, shown
from trialkit.scorers.typography import plain_typography
from trialkit.values.jsonable import canonical_json, to_jsonable


def classification(outputs: Sequence[Any], labels: Sequence[Any], *, positive: Any = None) -> dict[str, Any]:
    """`accuracy`, `precision`, `recall`, `f1`, and `confusion` as {expected: {predicted: count}}.

    Precision, recall and F1 are those of the `positive` label or, with none, means over the labels that are expected.
    """
    if isinstance(outputs, str) or isinstance(labels, str) or len(outputs) != len(labels) or not len(labels):
        raise ValueError("classification needs a list of outputs and a list of as many labels; use it in an aggregate")
    table, positive_name = _tabulate(outputs, labels, positive)
    predicted: Counter[str] = Counter()
    for row in table.values():
        predicted.update(row)
    # With one label, this may be a resample that drew no positives.
    if positive is not None and positive_name not in table and positive_name not in predicted and len(table) > 1:
        raise ValueError(f"positive={shown(positive)} is not among the labels {shown(sorted(table))}")
    classes = list(table) if positive is None else [positive_name]
    rates = [_rates(table.get(name, Counter()), name, predicted[name]) for name in classes]
    precision, recall, f1 = (sum(column) / len(classes) for column in zip(*rates, strict=True))
    return {
        "accuracy": sum(row[name] for name, row in table.items()) / len(labels),
        "precision": precision,
        "recall": recall,
        "f1": f1,
        "confusion": {name: dict(sorted(row.items())) for name, row in table.items()},
    }


def _rates(row: Counter[str], name: str, predicted: int) -> tuple[float, float, float]:
    hits = row[name]
    return (hits / predicted, hits / row.total(), 2 * hits / (predicted + row.total())) if hits else (0.0, 0.0, 0.0)


def _tabulate(outputs: Sequence[Any], labels: Sequence[Any], positive: Any) -> tuple[dict[str, Counter[str]], str]:
    """The confusion table, and the name that `positive` has in it."""
    try:
        # Counting first names each distinct pair once. The types keep True apart from 1.
        counts = Counter(zip(labels, outputs, map(type, labels), map(type, outputs), strict=True))
        pairs = [(to_jsonable(label), answer_in(output), count) for (label, output, _, _), count in counts.items()]
    except TypeError:
        pairs = [(to_jsonable(label), answer_in(output), 1) for label, output in zip(labels, outputs, strict=True)]
    if any(label is None for label, _, _ in pairs):
        raise ValueError("a case has no label; give each case one, or leave those trials out")
    bools = isinstance(positive, bool) or any(isinstance(side, bool) for pair in pairs for side in pair[:2])
    table: dict[str, Counter[str]] = {}
    for label, output, count in pairs:
        table.setdefault(_name(label, bools), Counter())[_name(output, bools)] += count
    return dict(sorted(table.items())), _name(to_jsonable(positive), bools)


def _name(value: Any, bools: bool) -> str:
    """A class as text, so that the label "1" of a CSV file is the output 1, and "TRUE" is True."""
    if isinstance(value, str):
        text = plain_typography(normal(value)).strip()
        return text.lower() if bools and text.lower() in ("true", "false") else text
    return canonical_json(int(value) if isinstance(value, float) and value.is_integer() else value)
