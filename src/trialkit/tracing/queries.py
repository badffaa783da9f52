"""`trial.spans`: the list of a trial's spans, with the queries that scorers use to search it."""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Any

from trialkit.records.spans import Span
from trialkit.values.jsonable import to_jsonable


class Spans(list[Span]):
    """Spans in the order in which they began. Each query gives another `Spans`, so queries chain."""

    def __init__(self, spans: Iterable[Span] = (), trace: "Spans | None" = None) -> None:
        super().__init__(spans)
        self._trace = trace
        """For the result of a query, all the spans of the trial. Children are looked up there."""

    @property
    def names(self) -> list[str]:
        return [span.name for span in self]

    def where(
        self, name: str | None = None, *, kind: str | None = None, failed: bool | None = None, **attributes: Any
    ) -> "Spans":
        """Those that match all that is given. In `name`, `*` stands for any text."""
        pattern = None
        if name is not None:
            pattern = name.replace("[", "[[]").replace("?", "[?]")  # Escape fnmatch's other wildcards.
        wanted_attributes = to_jsonable(attributes)

        def matches(span: Span) -> bool:
            if pattern is not None and not fnmatchcase(span.name, pattern):
                return False
            if kind is not None and span.kind != kind:
                return False
            has_failed = span.error is not None
            if failed is not None and has_failed != failed:
                return False
            return bool(wanted_attributes.items() <= span.attributes.items())

        return self._subset(filter(matches, self))

    def children(self, of: Span | None = None) -> "Spans":
        """The spans directly inside these, or inside `of`."""
        parent_ids = self._parent_ids(of)
        return self._subset(span for span in self._whole_trace() if span.parent in parent_ids)

    def descendants(self, of: Span | None = None) -> "Spans":
        """The spans at any depth inside these, or inside `of`."""
        parent_ids = self._parent_ids(of)
        found = []
        for span in self._whole_trace():  # One pass is enough, because a parent begins before its children.
            if span.parent in parent_ids:
                parent_ids.add(span.id)
                found.append(span)
        return self._subset(found)

    def _parent_ids(self, of: Span | None) -> set[int]:
        if of:
            return {of.id}
        return {span.id for span in self}

    def _whole_trace(self) -> "Spans":
        return self if self._trace is None else self._trace

    def _subset(self, spans: Iterable[Span]) -> "Spans":
        return Spans(spans, self._whole_trace())
