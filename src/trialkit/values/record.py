"""What all records share."""

from typing import dataclass_transform

import msgspec


@dataclass_transform(frozen_default=True, field_specifiers=(msgspec.field,))
class Record(msgspec.Struct, frozen=True, omit_defaults=True):
    """An immutable, typed value that travels and is stored as JSON.

    Stores written by earlier releases must still decode: add fields with defaults, and never rename or retype one.
    """
