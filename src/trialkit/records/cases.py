"""Cases and variants: what a trial is run on."""

import re
from collections.abc import Collection
from functools import lru_cache
from typing import Any

from trialkit.values.jsonable import to_text
from trialkit.values.record import Record

Variant = dict[str, Any]
"""One cell of a matrix: each axis with its label. A plain value is its own label."""


class Case(Record):
    id: str
    digest: str
    """Of the content: every field but the id and those named in `meta=`."""
    fields: dict[str, Any]
    """The whole record as plain data, under the dataset's own names (after `rename=`)."""

    def get(self, name: str) -> Any:
        """A field, by its own name or by the one that it binds as."""
        field = find_field(name, self.fields)
        return None if field is None else self.fields[field]

    @property
    def tags(self) -> list[str]:
        """The field `tags`: a list, or text with commas or semicolons."""
        tags = self.get("tags") or []
        return [to_text(tag).strip() for tag in (tags if isinstance(tags, list) else re.split("[,;]", to_text(tags)))]


@lru_cache(4096)
def parameter_name(field: str) -> str:
    """The name that a field binds as: "Best Answer" is `best_answer`."""
    return re.sub(r"\W+", "_", field).strip("_").lower()


def find_field(name: str, fields: Collection[str]) -> str | None:
    """The field that a parameter or an option means."""
    return name if name in fields else next((field for field in fields if parameter_name(field) == name), None)


def format_variant(variant: Variant) -> str:
    """`model=a, prompt=short`. An axis that is null is named only if all are."""
    shown = {axis: label for axis, label in variant.items() if label is not None} or variant
    return ", ".join(f"{axis}={to_text(label)}" for axis, label in shown.items())
