"""Finds the sandbox files that a function computed differently at base and at head."""

from collections.abc import Iterator

from trialkit.analysis.paired.matching import Pair
from trialkit.analysis.paired.sides import Side
from trialkit.errors import quote_names
from trialkit.records.spans import Span
from trialkit.values.text import pluralize


def describe_computed_file_changes(pair: Pair) -> Iterator[str]:
    """Yield a line if any paired case started with different computed files. Only trials record those."""
    if not pair.base.info.sandbox or not pair.head.info.sandbox:
        return
    changed_names: set[str] = set()
    changed_cases = 0
    for base_position, head_position in zip(pair.base_positions, pair.head_positions, strict=True):
        base_span = _find_sandbox_span(pair.base, int(base_position))
        head_span = _find_sandbox_span(pair.head, int(head_position))
        if base_span is None or head_span is None:
            continue
        base_files = base_span.attributes.get("computed_files")
        head_files = head_span.attributes.get("computed_files")
        if base_files is None and head_files is None:
            return  # The eval computes no files, so the other cases need not be read.
        # An earlier release recorded only the digest of all the files together.
        if base_span.attributes.get("files") == head_span.attributes.get("files"):
            continue
        differing = {name for name, _ in (base_files or {}).items() ^ (head_files or {}).items()}
        if differing:
            changed_names.update(differing)
            changed_cases += 1
    if changed_cases:
        names = quote_names(sorted(changed_names))
        yield f"{pair.eval}: the sandbox's computed files changed in {pluralize(changed_cases, 'case')}: {names}"


def _find_sandbox_span(side: Side, position: int) -> Span | None:
    """Return the span of the first sandbox that one of a case's trials opened."""
    for summary in side.read_trials(position):
        result = side.store.trials.get(summary.id)
        spans = result.trial.spans if result else ()
        for span in spans:
            if span.name == "sandbox" and "backend" in span.attributes and not span.error:
                return span
    return None
