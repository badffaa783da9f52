"""`trial.spans`: questions that a scorer asks of a trace."""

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

    @property
    def names(self) -> list[str]:
        return [span.name for span in self]

    def where(
        self, name: str | None = None, *, kind: str | None = None, failed: bool | None = None, **attributes: Any
    ) -> "Spans":
        """Those that match all that is given. In `name`, `*` stands for any text."""
        pattern = name and name.replace("[", "[[]").replace("?", "[?]")
        wanted = to_jsonable(attributes).items()
        return self._part(
            span
            for span in self
            if (pattern is None or fnmatchcase(span.name, pattern))
            and kind in (None, span.kind)
            and failed in (None, span.error is not None)
            and wanted <= span.attributes.items()
        )

    def children(self, of: Span | None = None) -> "Spans":
        """The spans directly inside these, or inside `of`."""
        parents = {span.id for span in ([of] if of else self)}
        return self._part(span for span in self._whole() if span.parent in parents)

    def descendants(self, of: Span | None = None) -> "Spans":
        """The spans at any depth inside these, or inside `of`."""
        parents, found = {span.id for span in ([of] if of else self)}, []
        for span in self._whole():  # A parent begins before its children.
            if span.parent in parents:
                parents.add(span.id)
                found.append(span)
        return self._part(found)

    def _whole(self) -> "Spans":
        return self if self._trace is None else self._trace

    def _part(self, spans: Iterable[Span]) -> "Spans":
        return Spans(spans, self._whole())
