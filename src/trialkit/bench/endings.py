"""The aggregate that tells, in a benchmark's summary, how the attempts ended and what casts doubt on them."""

from collections import Counter
from typing import Any

from trialkit.values.text import pluralize


def endings(trials: Any) -> dict[str, str]:
    """Return lines of the summary, by their titles. Runs store this function's name."""
    stop_counts = Counter(trial.stop for trial in trials)
    lines = {"stopped": ", ".join(f"{reason} {count:,}" for reason, count in stop_counts.most_common())}

    outputs = [trial.output for trial in trials if trial.returned]
    tampered_count = sum(1 for output in outputs if output["tampered"])
    if tampered_count:
        paths = ", ".join(sorted(_collect_distinct(outputs, "tampered")))
        lines["tampered"] = f"undone in {pluralize(tampered_count, 'trial')}: {paths}"

    for title, key in (("not honoured", "notes"), ("in doubt", "doubts")):
        remarks = _collect_distinct(outputs, key)
        if remarks:
            lines[title] = "; ".join(remarks)
    return lines


def _collect_distinct(outputs: list[dict[str, Any]], key: str) -> list[str]:
    """Join the lists that the outputs have under `key`, without duplicates."""
    items: list[str] = []
    for output in outputs:
        items.extend(output[key] or ())
    return list(dict.fromkeys(items))
