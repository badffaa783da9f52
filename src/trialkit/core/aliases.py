"""`[models.NAME]` in the config."""

from typing import Any

from trialkit.core.record import Record


class Alias(Record, forbid_unknown_fields=True):
    model: str
    base_url: str | None = None
    key_env: str | None = None
    options: dict[str, Any] = {}
