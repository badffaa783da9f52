"""Accuracy, precision, recall and F1 of a classifier. They cover all trials at once, so belong in an aggregate."""

from collections import Counter
from collections.abc import Sequence
from typing import Any, NamedTuple

from trialkit.scorers.answers import strip_reasoning
from trialkit.scorers.reading import normalize_text, quote
from trialkit.scorers.typography import plain_typography
from trialkit.values.jsonable import canonical_json, to_jsonable


def classification(outputs: Sequence[Any], labels: Sequence[Any], *, positive: Any = None) -> dict[str, Any]:
    """`accuracy`, `precision`, `recall`, `f1`, and `confusion` as {expected: {predicted: count}}.

    Precision, recall and F1 are those of the `positive` label or, with none, means over the labels that are expected.
    """
    is_text = isinstance(outputs, str) or isinstance(labels, str)
    if is_text or len(outputs) != len(labels) or len(labels) == 0:
        raise ValueError("classification needs a list of outputs and a list of as many labels; use it in an aggregate")

    confusion, positive_class = _build_confusion_matrix(outputs, labels, positive)
    predicted_counts: Counter[str] = Counter()
    for row in confusion.values():
        predicted_counts.update(row)

    if positive is None:
        classes = list(confusion)
    else:
        is_known = positive_class in confusion or positive_class in predicted_counts
        # If there is only one label, this may be a bootstrap resample that drew no positives.
        if not is_known and len(confusion) > 1:
            raise ValueError(f"positive={quote(positive)} is not among the labels {quote(sorted(confusion))}")
        classes = [positive_class]

    rates = [_compute_rates(name, confusion.get(name, Counter()), predicted_counts[name]) for name in classes]
    correct_count = sum(row[name] for name, row in confusion.items())
    return {
        "accuracy": correct_count / len(labels),
        "precision": sum(rate.precision for rate in rates) / len(rates),
        "recall": sum(rate.recall for rate in rates) / len(rates),
        "f1": sum(rate.f1 for rate in rates) / len(rates),
        "confusion": {name: dict(sorted(row.items())) for name, row in confusion.items()},
    }


class _Rates(NamedTuple):
    precision: float
    recall: float
    f1: float


def _compute_rates(class_name: str, row: Counter[str], predicted_count: int) -> _Rates:
    """Return the rates of one class. `row` counts the predictions for the cases that are labelled with it."""
    true_positives = row[class_name]
    if true_positives == 0:
        return _Rates(0.0, 0.0, 0.0)
    labelled_count = row.total()
    return _Rates(
        precision=true_positives / predicted_count,
        recall=true_positives / labelled_count,
        f1=2 * true_positives / (predicted_count + labelled_count),
    )


def _build_confusion_matrix(
    outputs: Sequence[Any], labels: Sequence[Any], positive: Any
) -> tuple[dict[str, Counter[str]], str]:
    """Return the matrix as {label: {prediction: count}}, and the name that `positive` has in it."""
    pairs = _count_pairs(outputs, labels)
    has_bools = isinstance(positive, bool)
    for label, output, _ in pairs:
        if label is None:
            raise ValueError("a case has no label; give each case one, or leave those trials out")
        if isinstance(label, bool) or isinstance(output, bool):
            has_bools = True

    confusion: dict[str, Counter[str]] = {}
    for label, output, count in pairs:
        row = confusion.setdefault(_to_class_name(label, has_bools), Counter())
        row[_to_class_name(output, has_bools)] += count
    return dict(sorted(confusion.items())), _to_class_name(to_jsonable(positive), has_bools)


def _count_pairs(outputs: Sequence[Any], labels: Sequence[Any]) -> list[tuple[Any, Any, int]]:
    """Return (label, output, count) as plain data. Equal pairs are counted first, so that each is converted once."""
    try:
        # The types are a part of the key because True equals 1.
        counts = Counter(zip(labels, outputs, map(type, labels), map(type, outputs), strict=True))
    except TypeError:  # A value cannot be hashed.
        return [(to_jsonable(label), strip_reasoning(output), 1) for label, output in zip(labels, outputs, strict=True)]
    return [(to_jsonable(label), strip_reasoning(output), count) for (label, output, _, _), count in counts.items()]


def _to_class_name(value: Any, has_bools: bool) -> str:
    """Return a class as text, so that the label "1" of a CSV file equals the output 1, and "TRUE" equals True."""
    if isinstance(value, str):
        text = plain_typography(normalize_text(value)).strip()
        if has_bools and text.lower() in ("true", "false"):
            return text.lower()
        return text
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return canonical_json(value)
