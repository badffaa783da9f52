"""Cases and variants: what a trial is run on."""

import re
from collections.abc import Collection
from functools import lru_cache
from typing import Any, Literal

from trialkit.values.jsonable import digest, to_text
from trialkit.values.record import Record

Variant = dict[str, Any]
"""One combination from an eval's matrix, as {axis: label}. A plain value, such as "short", is its own label."""
Part = Literal["development", "held-out"]
"""The two parts into which `holdout=` splits an eval's cases."""

EMPTY_CASE_ID = digest({})
"""The id of the one case that an eval gets if it has no cases."""


class Case(Record):
    """One example from a dataset."""

    id: str
    digest: str
    """A hash of the case's content, which is every field except the id and those named in `meta=`."""
    fields: dict[str, Any]
    """The whole record as plain data, under the dataset's own names (after `rename=`)."""

    def get(self, name: str) -> Any:
        """Return the value of a field, given its own name or its parameter name, or None if there is no such field."""
        field = find_field(name, self.fields)
        return None if field is None else self.fields[field]

    @property
    def tags(self) -> list[str]:
        """The case's tags. Its field `tags` is either a list, or text separated by commas or semicolons."""
        tags = self.get("tags") or []
        if not isinstance(tags, list):
            tags = re.split("[,;]", to_text(tags))
        return [to_text(tag).strip() for tag in tags]


@lru_cache(4096)
def parameter_name(field: str) -> str:
    """Return the name of the parameter that receives a field. For "Best Answer", that is `best_answer`."""
    return re.sub(r"\W+", "_", field).strip("_").lower()


def find_field(name: str, fields: Collection[str]) -> str | None:
    """Return the field that `name` refers to, by the field's own name or by its parameter name."""
    if name in fields:
        return name
    for field in fields:
        if parameter_name(field) == name:
            return field
    return None


def format_case_id(case_id: str) -> str:
    """Return a case's id as people read it. For an eval that has no cases, that is an empty string."""
    return "" if case_id == EMPTY_CASE_ID else case_id


def format_variant(variant: Variant) -> str:
    """Format a variant as `model=a, prompt=short`. Axes whose label is None are left out, unless all of them are."""
    labelled_axes = {axis: label for axis, label in variant.items() if label is not None}
    axes = labelled_axes or variant
    return ", ".join(f"{axis}={to_text(label)}" for axis, label in axes.items())
