"""Expands a matrix into variants. A variant has one label for each axis.

A matrix comes in layers: the config's, the eval's, and the one that `--matrix` names. A later layer's axis replaces an
earlier one of the same name. A cell is a combination that the user listed, which may leave some axes open.
"""

from collections.abc import Iterable, Mapping, Set
from itertools import islice, product
from typing import Any

from trialkit.config.matrix import Matrix
from trialkit.errors import UsageError, quote_names
from trialkit.evals.axis import Axis
from trialkit.evals.set_option import parse_axis_values
from trialkit.records.cases import Variant
from trialkit.values.jsonable import canonical_json, to_jsonable, to_text

MAX_VARIANTS = 100_000


class ExpandedMatrix:
    """The variants of one matrix, and the values behind their labels. Raises ValueError for a matrix that is wrong."""

    def __init__(self, layers: Iterable[Matrix]) -> None:
        self.axes: dict[str, Axis] = {}
        self._exclude: list[dict[str, Any]] = []
        cells: list[dict[str, Any]] = []
        defaults: dict[str, Any] = {}
        for layer in layers:
            for name, values in layer.axes.items():
                self._replace_axis(to_jsonable(str(name)), values)
            cells = layer.cells or [_without(cell, layer.axes) for cell in cells]
            defaults = _without(defaults, layer.axes) | layer.defaults
            self._exclude += layer.exclude
            self._check_excludes(layer)

        # Cells can add labels to an axis. An axis that a cell leaves open takes only its declared labels.
        declared_labels = {name: axis.labels for name, axis in self.axes.items()}
        for cell in (*cells, defaults):
            for name in cell:
                self.axes.setdefault(name, Axis(name))
        if not cells:
            cells = [{}]
            defaults = _without(defaults, declared_labels)

        self._variants: list[Variant] = []
        """Before `exclude` is applied and duplicates are removed."""
        for cell in cells:
            self._variants += self._expand_cell(defaults | cell, declared_labels)

    def set(self, name: str, given: Any, example: Any = None) -> None:
        """Apply `--set`: keep only the given values of an axis, and add those that it lacks.

        `given` is text from the command line, a list of values, or one value. See `parse_axis_values` for `example`.
        """
        axis = self.axes.setdefault(name, Axis(name))
        if isinstance(given, str):
            values = parse_axis_values(axis, given, example)
        elif isinstance(given, list | tuple):
            values = list(given)
        else:
            values = [given]

        variants = []
        for value in values:
            label = axis.label_for(value)
            wanted = {name: canonical_json(label)}
            existing = [variant for variant in self._variants if name in variant and _matches(variant, wanted)]
            if existing:
                variants += existing
            else:
                variants += [variant | {name: label} for variant in self._variants]
        self._variants = variants

    def replace_values(self, name: str, values_by_label: Mapping[str, Any]) -> None:
        """Give an axis other values, or add it. Each variant that is not excluded is repeated for each new value."""
        kept = self.variants()
        self._exclude = []
        self._replace_axis(name, values_by_label)
        self._variants = [variant | {name: label} for variant in kept for label in values_by_label]

    def variants(self) -> list[Variant]:
        """Return the distinct variants that are not excluded."""
        patterns = [self._encode_exclude(pattern) for pattern in self._exclude]
        kept = {}
        for variant in self._variants:
            if not any(_matches(variant, pattern) for pattern in patterns):
                kept[canonical_json(variant)] = variant
        if not kept:
            raise ValueError("every cell of the matrix is excluded")
        return list(kept.values())

    def value(self, name: str, label: Any) -> Any:
        """Return the value that a label stands for. Lists and dicts are copies, which a trial is free to change."""
        axis = self.axes.get(name) or Axis(name)
        entry = axis.entries.get(canonical_json(label))
        if entry is not None:
            return _copy_containers(entry.value)
        if axis.labelled:
            raise UsageError(f'axis "{name}" no longer has "{label}"; its labels are {quote_names(axis.labels)}')
        return _copy_containers(label)

    def _replace_axis(self, name: str, values: Any) -> None:
        """None or False removes the axis. Among the values, `...` stands for those of the earlier layers."""
        inherited = self.axes.pop(name, None) or Axis(name)
        if values is None or values is False:
            return
        if isinstance(values, str | bytes) or not isinstance(values, Iterable):
            raise ValueError(f'axis "{name}" is {values!r}: give a list, as in [{values!r}]')
        if isinstance(values, Set):
            values = sorted(values, key=repr)  # Every process must get the same order.

        axis = Axis(name)
        for item in values:
            if item is ...:
                axis.entries |= inherited.entries
                axis.labelled |= inherited.labelled
            elif isinstance(values, Mapping):
                axis.add_labelled(item, values[item])
            else:
                axis.add(item)
        if not axis.entries:
            raise ValueError(f'axis "{name}" has no values')
        self.axes[name] = axis

    def _check_excludes(self, layer: Matrix) -> None:
        """Refuse an `exclude` that names a value which its axis lacks, because it would exclude nothing.

        Only the layer's own axes are checked: the axes that it inherits may differ from one project to the next.
        """
        if layer.cells:
            return
        for pattern in layer.exclude:
            for name, value in pattern.items():
                if name not in layer.axes or name not in self.axes:
                    continue
                labels = self.axes[name].labels  # Read first, because `label_for` may add to them.
                label = self.axes[name].label_for(value)
                if label not in labels:
                    raise ValueError(f"exclude has {name}={to_text(label)}; that axis has {quote_names(labels)}")

    def _expand_cell(self, cell: dict[str, Any], declared_labels: dict[str, list[Any]]) -> list[Variant]:
        """Combine a cell with every label of the axes that it leaves open."""
        missing = [name for name in self.axes if name not in cell and name not in declared_labels]
        if missing:
            raise ValueError(
                f"the cell {to_jsonable(cell)} lacks {quote_names(missing)}: add it there, or to defaults="
            )
        choices = []
        for name, axis in self.axes.items():
            if name in cell:
                choices.append([axis.label_for(cell[name])])
            else:
                choices.append(declared_labels[name])
        combinations = list(islice(product(*choices), MAX_VARIANTS + 1))
        if len(combinations) > MAX_VARIANTS:
            raise ValueError(f"the matrix has over {MAX_VARIANTS:,} variants")
        return [dict(zip(self.axes, labels, strict=True)) for labels in combinations]

    def _encode_exclude(self, pattern: dict[str, Any]) -> dict[str, Any]:
        for name in pattern:
            if name not in self.axes:
                raise ValueError(f'exclude names "{name}"; the axes are {quote_names(self.axes)}')
        return {name: canonical_json(self.axes[name].label_for(value)) for name, value in pattern.items()}


def _matches(variant: Variant, encoded_labels: dict[str, Any]) -> bool:
    """Labels are compared as canonical JSON, in which 1 and True differ."""
    return all(canonical_json(variant[name]) == encoded for name, encoded in encoded_labels.items())


def _without(table: dict[str, Any], names: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in table.items() if name not in names}


def _copy_containers(value: Any) -> Any:
    if type(value) is list:
        return [_copy_containers(item) for item in value]
    if type(value) is dict:
        return {key: _copy_containers(item) for key, item in value.items()}
    return value
