"""The `[models.NAME]` tables of the config file: endpoints, prices and rate limits."""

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
    """Limits on the calls to one model. None means that there is no limit."""

    requests_per_minute: Annotated[float, Meta(gt=0)] | None = None
    tokens_per_minute: Annotated[float, Meta(gt=0)] | None = None
    concurrency: Annotated[int, Meta(ge=1)] | None = None


class ModelAlias(RateLimits, forbid_unknown_fields=True, kw_only=True):
    """A name for a model, with everything that is needed to call it."""

    model: str = ""
    """`provider/model`. It defaults to the alias's own name."""
    base_url: str | None = None
    key_env: str | None = None
    """The name of the environment variable that holds the API key."""
    headers: dict[str, str] = {}
    options: dict[str, Any] = {}
    """Default request parameters, such as `temperature`."""
    prices: Prices | None = None
    retries: Annotated[int, Meta(ge=0, le=100)] | None = None
