"""One axis of a matrix, such as the models or the prompts to try."""

from typing import Any, NamedTuple

from trialkit.errors import quote_names
from trialkit.values.jsonable import NotPlain, canonical_json, to_jsonable, to_text


class AxisEntry(NamedTuple):
    """One value of an axis."""

    label: Any
    """Plain data that identifies the value in stored variants and on the command line."""
    value: Any
    """What the user's function receives. Plain data is usually its own label."""


class Axis:
    """The values of one axis, each with its label. Methods raise ValueError for a value that is wrong."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.labelled = False
        """Whether the user gave the labels, as in `{"short": PROMPT_1, "long": PROMPT_2}`."""
        self.entries: dict[str, AxisEntry] = {}
        """By the canonical JSON of the label, because a label can be a list or a dict."""

    @property
    def labels(self) -> list[Any]:
        return [entry.label for entry in self.entries.values()]

    def add(self, value: Any) -> Any:
        """Add a value that is its own label or, like a function, has a name. Return the label."""
        label = self._derive_label(value)
        entry = self.entries.setdefault(canonical_json(label), AxisEntry(label, value))
        if entry.value is not value and (callable(value) or hasattr(value, "__name__")):
            raise ValueError(f'axis "{self.name}" has two values named "{label}": give them labels')
        return label

    def add_labelled(self, label: Any, value: Any) -> None:
        """Add a value under a label that the user chose."""
        label = to_jsonable(label)
        self.entries[canonical_json(label)] = AxisEntry(label, value)
        self.labelled = True

    def label_for(self, value: Any) -> Any:
        """Return the label that a cell, a default or `--set` refers to. An axis without labels gains a new value."""
        if not self.labelled:
            return self.add(value)
        for entry in self.entries.values():
            if value is entry.value or to_text(entry.label) == to_text(to_jsonable(value)):
                return entry.label
        raise ValueError(f'axis "{self.name}" has no "{value}"; its labels are {quote_names(self.labels)}')

    def _derive_label(self, value: Any) -> Any:
        try:
            return to_jsonable(value, strict=True)
        except NotPlain:
            name = getattr(value, "__name__", None)
        if not isinstance(name, str) or name == "<lambda>":
            raise ValueError(f'the values of axis "{self.name}" need labels, as in {{"first": ..., "second": ...}}')
        return name
