"""`[models.NAME]` in the config."""

from typing import Annotated, Any

from msgspec import Meta

from trialkit.values.record import Record

_Dollars = Annotated[float, Meta(ge=0, le=1e9)]


class Prices(Record, forbid_unknown_fields=True):
    """US dollars for a million tokens. A cache price that is left out is the input price."""

    input: _Dollars
    output: _Dollars
    cache_read: _Dollars | None = None
    cache_write: _Dollars | None = None
    cache_write_1h: _Dollars | None = None


class RateLimits(Record):
    requests_per_minute: Annotated[float, Meta(gt=0)] | None = None
    tokens_per_minute: Annotated[float, Meta(gt=0)] | None = None
    concurrency: Annotated[int, Meta(ge=1)] | None = None


class ModelAlias(RateLimits, forbid_unknown_fields=True, kw_only=True):
    model: str = ""
    """`provider/model`. Left out, it is the alias's own name."""
    base_url: str | None = None
    key_env: str | None = None
    headers: dict[str, str] = {}
    options: dict[str, Any] = {}
    prices: Prices | None = None
    retries: Annotated[int, Meta(ge=0, le=100)] | None = None
