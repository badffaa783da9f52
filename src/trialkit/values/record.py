"""The base class of all records."""

from typing import dataclass_transform

import msgspec


@dataclass_transform(frozen_default=True, field_specifiers=(msgspec.field,))
class Record(msgspec.Struct, frozen=True, omit_defaults=True):
    """An immutable, typed value that is stored, and sent between processes, as JSON.

    Stores written by earlier releases must still decode: give a new field a default, and never change a field's
    type or stored name. To rename the attribute, keep the stored name with `msgspec.field(name=...)`.
    """
