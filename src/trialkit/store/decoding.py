"""Decodes the store's rows. A row that cannot be decoded is an error, and is never skipped."""

from collections.abc import Callable
from typing import Any, TypeVar

import msgspec

from trialkit.errors import UsageError

T = TypeVar("T")


class DamagedStore(UsageError):
    """A row of the store is missing or cannot be read."""

    def __init__(self, what: str, problem: object) -> None:
        super().__init__(
            f"the store is damaged: {what} cannot be read ({problem}). Restore the store (.trialkit, or "
            "TRIALKIT_STORE) from a backup, or move it away and run again. `trialkit export RUN` still saves the "
            "runs that are whole."
        )


def row_decoder(kind: type[T], what: str) -> Callable[[Any], T]:
    """A function that decodes a column's JSON as `kind`. `what` names such a row in the error."""
    decode_json = msgspec.json.Decoder(kind).decode

    def decode(column: Any) -> T:
        try:
            return decode_json(column)
        except (msgspec.DecodeError, UnicodeError, TypeError) as error:  # SQLite lets a column hold any type.
            raise DamagedStore(what, error) from None

    return decode
