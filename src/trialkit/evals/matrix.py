"""Expands a matrix's layers into variants."""

import json
from collections.abc import Callable, Iterable, Mapping, Set
from contextlib import suppress
from itertools import islice, product
from typing import Any

import msgspec

from trialkit.config.matrix import Matrix
from trialkit.errors import UsageError, quote_names
from trialkit.records.cases import Variant
from trialkit.values.jsonable import NotPlain, canonical_json, to_jsonable, to_text

MAX_VARIANTS = 100_000
_WORDS = {"True": True, "False": False, "None": None}


class Axis:
    """Labels, each with the value that it stands for."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.labelled = False
        self.entries: dict[str, tuple[Any, Any]] = {}

    @property
    def labels(self) -> list[Any]:
        return [label for label, _ in self.entries.values()]

    def add(self, value: Any) -> Any:
        """Add a value that is its own label or, like a function, has a name. Returns the label."""
        try:
            label = to_jsonable(value, strict=True)
        except NotPlain:
            if not isinstance(label := getattr(value, "__name__", None), str) or label == "<lambda>":
                raise ValueError(
                    f'the values of axis "{self.name}" need labels, as in {{"first": ..., "second": ...}}'
                ) from None
        if self.entries.setdefault(canonical_json(label), (label, value))[1] is not value and callable(value):
            raise ValueError(f'axis "{self.name}" has two values named "{label}": give them labels')
        return label

    def label_for(self, value: Any) -> Any:
        """The label that a cell, a default or `--set` means."""
        if not self.labelled:
            return self.add(value)
        for label, known in self.entries.values():
            if value is known or to_text(label) == to_text(to_jsonable(value)):
                return label
        raise ValueError(f'axis "{self.name}" has no "{value}"; its labels are {quote_names(self.labels)}')

    def from_text(self, text: str, example: Any) -> Any:
        """The value that `--set` spells, with the type of the axis's others or of `example`."""
        if known := [value for label, value in self.entries.values() if to_text(label) == text and not self.labelled]:
            return known[0]
        if not text:
            raise ValueError(f"--set {self.name} has an empty value. If that is meant, write {self.name}='[\"\"]'")
        kinds = {type(label) for label in self.labels} or {example if isinstance(example, type) else type(example)}
        if self.labelled or kinds == {str}:
            return text
        if any(callable(value) for _, value in self.entries.values()):
            raise ValueError(f'axis "{self.name}" has no "{text}"; its labels are {quote_names(self.labels)}')
        try:
            value = _WORDS[text] if text in _WORDS else msgspec.json.decode("0" + text if text[:1] == "." else text)
        except msgspec.DecodeError:
            if kinds <= {int, float, bool}:
                raise ValueError(
                    f'axis "{self.name}" takes {"a bool" if kinds == {bool} else "a number"}, not "{text}"'
                ) from None
            if kinds == {dict} and text.startswith("{"):
                raise ValueError(f'axis "{self.name}" takes a JSON object, as in {{"a": 1}}, not {text}') from None
            return text
        same = [known for known in self.labels if type(known) in (int, float) and known == value]
        return same[0] if same else float(value) if kinds == {float} and type(value) is int else value


class ExpandedMatrix:
    """The variants of one matrix, and the values behind their labels. Raises ValueError for a matrix that is wrong."""

    def __init__(self, layers: Iterable[Matrix]) -> None:
        self.axes: dict[str, Axis] = {}
        cells: list[dict[str, Any]] = []
        defaults: dict[str, Any] = {}
        self._exclude: list[dict[str, Any]] = []
        for layer in layers:
            for name, values in layer.axes.items():
                self._layer(to_jsonable(str(name)), values)
            cells = layer.cells or [{k: v for k, v in cell.items() if k not in layer.axes} for cell in cells]
            defaults = {k: v for k, v in defaults.items() if k not in layer.axes} | layer.defaults
            self._exclude += layer.exclude
            self._refuse_idle_excludes(layer)
        declared = {name: axis.labels for name, axis in self.axes.items()}
        for name in [name for cell in (*cells, defaults) for name in cell]:
            self.axes.setdefault(name, Axis(name))
        shared = defaults if cells else {name: value for name, value in defaults.items() if name not in declared}
        self._cells = [variant for cell in cells or [{}] for variant in self._expand(shared | cell, declared)]

    def _layer(self, name: str, values: Any) -> None:
        inherited = self.axes.pop(name, None) or Axis(name)
        if values is None or values is False:
            return
        axis = self.axes[name] = Axis(name)
        if isinstance(values, str | bytes) or not isinstance(values, Iterable):
            raise ValueError(f'axis "{name}" is {values!r}: give a list, as in [{values!r}]')
        for each in sorted(values, key=repr) if isinstance(values, Set) else values:
            if each is ...:
                axis.entries |= inherited.entries
                axis.labelled |= inherited.labelled
            elif isinstance(values, Mapping):
                axis.entries[canonical_json(to_jsonable(each))], axis.labelled = (to_jsonable(each), values[each]), True
            else:
                axis.add(each)
        if not axis.entries:
            raise ValueError(f'axis "{name}" has no values')

    def _refuse_idle_excludes(self, layer: Matrix) -> None:
        """Only of the layer's own axes: what it inherits may differ from one project to the next."""
        for name, value in (item for pattern in layer.exclude for item in pattern.items()):
            if name in layer.axes and (axis := self.axes.get(name)) and not layer.cells:
                labels = axis.labels
                if (label := axis.label_for(value)) not in labels:
                    raise ValueError(f"exclude has {name}={to_text(label)}; that axis has {quote_names(labels)}")

    def _expand(self, cell: dict[str, Any], declared: dict[str, list[Any]]) -> list[Variant]:
        if missing := [name for name in self.axes if name not in cell and name not in declared]:
            raise ValueError(
                f"the cell {to_jsonable(cell)} lacks {quote_names(missing)}: add it there, or to defaults="
            )
        options = [[axis.label_for(cell[name])] if name in cell else declared[name] for name, axis in self.axes.items()]
        variants = [dict(zip(self.axes, labels, strict=True)) for labels in islice(product(*options), MAX_VARIANTS + 1)]
        if len(variants) > MAX_VARIANTS:
            raise ValueError(f"the matrix has over {MAX_VARIANTS:,} variants")
        return variants

    def set(self, name: str, given: Any, example: Any = None) -> None:
        """Keep only these values of an axis, adding those that it lacks. Text is as `--set` gives it."""
        axis = self.axes.setdefault(name, Axis(name))
        if isinstance(given, str) and not given.startswith("["):
            whole = any(to_text(label) == given for label in axis.labels)
            values = [axis.from_text(text.strip(), example) for text in ([given] if whole else _split(name, given))]
        else:
            values = _listed(name, given) if isinstance(given, str) else given
        cells = []
        for label in map(axis.label_for, values if isinstance(values, list | tuple) else [values]):
            having = [
                cell for cell in self._cells if name in cell and canonical_json(cell[name]) == canonical_json(label)
            ]
            cells += having or [cell | {name: label} for cell in self._cells]
        self._cells = cells

    def variants(self) -> list[Variant]:
        tests = [self._matcher(pattern) for pattern in self._exclude]
        kept = {canonical_json(cell): cell for cell in self._cells if not any(test(cell) for test in tests)}
        if not kept:
            raise ValueError("every cell of the matrix is excluded")
        return list(kept.values())

    def _matcher(self, pattern: dict[str, Any]) -> Callable[[Variant], bool]:
        for name in pattern:
            if name not in self.axes:
                raise ValueError(f'exclude names "{name}"; the axes are {quote_names(self.axes)}')
        wanted = {name: canonical_json(self.axes[name].label_for(value)) for name, value in pattern.items()}
        return lambda cell: all(canonical_json(cell[name]) == label for name, label in wanted.items())

    def value(self, name: str, label: Any) -> Any:
        """What a label stands for. Lists and dicts are copies, which a trial is free to change."""
        axis = self.axes.get(name) or Axis(name)
        entry = axis.entries.get(canonical_json(label))
        if entry is None and axis.labelled:
            raise UsageError(f'axis "{name}" no longer has "{label}"; its labels are {quote_names(axis.labels)}')
        return _copied(entry[1] if entry else label)


def _split(name: str, text: str) -> list[str]:
    """The values that commas separate. The commas inside a JSON object are its own."""
    values = []
    rest: str | None = text
    while rest is not None:
        rest = rest.lstrip()
        object_end = 0
        if rest.startswith("{"):
            with suppress(ValueError, RecursionError):
                _, object_end = json.JSONDecoder().raw_decode(rest)
        tail, comma, after = rest[object_end:].partition(",")
        if comma and tail.count("{") > tail.count("}"):
            raise ValueError(
                f"--set {name}={text} has a comma inside braces, and is not valid JSON. "
                'Write an object as {"a": 1, "b": 2}, or text with commas in a list: ["a, b"]'
            )
        values.append(rest[:object_end] + tail)
        rest = after if comma else None
    return values


def _listed(name: str, text: str) -> Any:
    with suppress(msgspec.DecodeError):
        if values := msgspec.json.decode(text):
            return values
    raise ValueError(f'--set {name}={text} starts with "[", so it must be a JSON list with values, as in ["a", "b"]')


def _copied(value: Any) -> Any:
    if type(value) is list:
        return [_copied(item) for item in value]
    return {key: _copied(item) for key, item in value.items()} if type(value) is dict else value
