"""The rows of a table of results, and the facts about them that only the whole table reveals."""

import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple
from unicodedata import normalize

from trialkit.errors import UsageError
from trialkit.formats.importers.run_builder import Json
from trialkit.formats.importers.table_cells import detect_decimal_mark, parse_label
from trialkit.formats.importers.table_columns import ColumnRoles
from trialkit.records.cases import format_variant
from trialkit.values.jsonable import canonical_json
from trialkit.values.text import truncate

_TOTAL_LABELS = {"total", "totals", "grand total", "sum", "mean", "average", "avg", "overall"}


class TableRow(NamedTuple):
    """One row, which stands for one trial."""

    location: str
    """Where the row is, such as `results.csv:12`."""
    cells: Json
    case_id: str
    variant: Json
    repeat_label: str
    """The text in the column that tells repeats apart, or "" if there is no such column."""

    @property
    def group_key(self) -> tuple[str, str]:
        """A key that is shared by all the repeats of one case with one variant."""
        return self.case_id, canonical_json(self.variant)

    def describe(self) -> str:
        """Return the row's location, case and variant, to start an error message with."""
        description = f'{self.location}: the case "{truncate(self.case_id, 80)}"'
        if self.variant:
            description += f" ({format_variant(self.variant)})"
        return description

    def parse_cell(self, column: str, parse: Callable[[Any], float | None]) -> float | None:
        """Apply `parse` to a cell, and turn its ValueError into a UsageError that names the cell."""
        try:
            return parse(self.cells.get(column))
        except ValueError as error:
            text = truncate(parse_label(self.cells[column]), 40)
            raise UsageError(f'{self.location}: "{column}" is "{text}", and {error}') from None


def parse_row(location: str, cells: Json, columns: ColumnRoles, number: int) -> TableRow:
    """Work out which case, variant and repeat a row belongs to. `number` counts from 1. Raises UsageError."""
    case_id = _require_label(location, cells, columns.case) if columns.case else str(number)
    repeat_label = _require_label(location, cells, columns.repeat) if columns.repeat else ""
    variant = {}
    for axis in columns.axes:
        value = cells.get(axis)
        if isinstance(value, str):
            value = normalize("NFC", value.strip())
        variant[axis] = value
    return TableRow(location, cells, case_id, variant, repeat_label)


def _require_label(location: str, cells: Json, column: str) -> str:
    label = parse_label(cells.get(column))
    if not label:
        raise UsageError(f'{location}: "{column}" is empty. Fill it in, or remove the row if it is a total or a note.')
    return label


class TableProfile:
    """Facts about a table as a whole. Add every row before asking it anything."""

    def __init__(self, columns: ColumnRoles) -> None:
        self.columns = columns
        self.varying_columns: set[str] = set()
        """The columns whose value differs between the rows of some case. The others are the cases' fields."""
        self.decimal_marks: set[str] = set()
        """The decimal marks that the scores and metrics are known to use."""

        # For each case, the hashes of the cells in its first row. Hashes take less memory than the cells would.
        self._first_row_hashes: dict[str, dict[str, int]] = {}
        # For each group of repeats, the location of each repeat label. A group moves to the next dict once numbered.
        self._repeat_locations: dict[tuple[str, str], dict[str, str]] = {}
        self._repeat_numbers: dict[tuple[str, str], dict[str, int]] = {}
        self._labels_by_column: dict[str, set[str]] = {name: set() for name in (*columns.axes, columns.cluster) if name}
        self._last_case_id = ""

    def add(self, row: TableRow) -> None:
        """Take account of a row. Raises UsageError if it contradicts or duplicates an earlier one."""
        self._last_case_id = row.case_id
        self._update_varying_columns(row)
        for column in (*self.columns.scores, *self.columns.metrics):
            mark = detect_decimal_mark(row.cells.get(column))
            if mark is not None:
                self.decimal_marks.add(mark)
        for column, labels in self._labels_by_column.items():
            labels.add(parse_label(row.cells.get(column)))

        if self.columns.cluster in self.varying_columns:
            raise UsageError(
                f'{row.describe()} has a different "{self.columns.cluster}" in an earlier row. '
                "A case must be in one cluster."
            )
        locations = self._repeat_locations.setdefault(row.group_key, {})
        if row.repeat_label in locations:
            raise UsageError(
                f"{row.describe()} is also on {locations[row.repeat_label]}. Name the column that tells the two apart: "
                "with --repeat for another try of the same system, or with --axis for another model or prompt."
            )
        locations[row.repeat_label] = row.location

    def _update_varying_columns(self, row: TableRow) -> None:
        hashes = {}
        for column, cell in row.cells.items():
            label = parse_label(cell)
            if label:
                hashes[column] = hash(label)
        first_hashes = self._first_row_hashes.setdefault(row.case_id, hashes)
        # The symmetric difference has each column that differs, or that is blank in only one of the two rows.
        for column, _ in first_hashes.items() ^ hashes.items():
            self.varying_columns.add(column)

    def get_repeat_number(self, row: TableRow) -> int:
        """Return the row's repeat. The repeats of a case and variant count from 0, in the order of their labels."""
        key = row.group_key
        if key not in self._repeat_numbers:
            labels = sorted(self._repeat_locations.pop(key), key=_make_natural_sort_key)
            self._repeat_numbers[key] = {label: number for number, label in enumerate(labels)}
        return self._repeat_numbers[key][row.repeat_label]

    def find_likely_mistakes(self) -> Iterator[str]:
        """Yield a warning for each thing that is valid but probably not what the table's author meant."""
        for column, labels in self._labels_by_column.items():
            similar = _find_similar_labels(sorted(labels))
            if similar is not None:
                first, second = similar
                yield (
                    f'"{column}" has both "{truncate(first, 40)}" and "{truncate(second, 40)}", '
                    f"which count as different. "
                    "If they mean the same, spell them the same."
                )
        if self._last_case_id.lower().rstrip(":") in _TOTAL_LABELS:
            yield (
                f'its last row, "{self._last_case_id}", counts as a case. If it is a total, remove it and import again.'
            )


def _make_natural_sort_key(label: str) -> list[tuple[int, str]]:
    """Return a key that sorts "run 2" before "run 10", by comparing the lengths of numbers before their digits."""
    key = []
    for part in re.split(r"(\d+)", label):
        digit_count = len(part) if part.isdecimal() else 0
        key.append((digit_count, part))
    return key


def _find_similar_labels(labels: Iterable[str]) -> tuple[str, str] | None:
    """Return the first two labels that differ only in case, spacing, Unicode form or a final full stop."""
    first_spellings: dict[str, str] = {}
    for label in labels:
        words = normalize("NFKC", label).casefold().split()
        simplified = " ".join(words).rstrip(".")
        first = first_spellings.setdefault(simplified, label)
        if first != label:
            return first, label
    return None
