"""Cases and variants: what a trial is run on."""

import re
from typing import Any

from trialkit.core.record import Record
from trialkit.core.values import text_of

Variant = dict[str, Any]
"""One cell of a matrix: each axis with its label. A plain value is its own label."""


class Case(Record):
    id: str
    digest: str
    """Of the content: every field but the id and those named in `meta=`."""
    fields: dict[str, Any]
    """The whole record as plain data, under the dataset's own names (after `rename=`)."""


def parameter_name(field: str) -> str:
    """The name that a field binds as: "Best Answer" is `best_answer`."""
    return re.sub(r"\W+", "_", field).strip("_").lower()


def variant_text(variant: Variant) -> str:
    """`model=a, prompt=short`."""
    return ", ".join(f"{axis}={text_of(label)}" for axis, label in variant.items())
