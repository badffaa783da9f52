"""Reads genai-prices. Run as a module, it answers each line of its input."""

import gc
import sys
from contextlib import suppress
from datetime import UTC, datetime
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, module_from_spec
from typing import Any, cast

import msgspec

from trialkit.config.model_aliases import Prices
from trialkit.tracing.host import PriceQuery, PriceTable

_KINDS = ("input", "output", "cache_read", "cache_write", "cache_write_1h")


def list_price(query: PriceQuery) -> PriceTable | None:
    """By the URL or, as for a proxy, by the provider's name, and failing that by the model's alone."""
    from genai_prices.data_snapshot import get_snapshot

    snapshot, seller = get_snapshot(), None
    with suppress(LookupError):
        seller = snapshot.find_provider(None, None, query.url)
    for provider in [seller.id] if seller else [{"gemini": "google"}.get(query.provider, query.provider), None]:
        with suppress(LookupError):
            model = snapshot.find_provider_model(query.model, None, provider, None)[1]
            context: Any = {"service_tier": query.service_tier, "speed": query.speed}
            return _tariff(model.get_prices(datetime.now(UTC), context))
    return None


def _tariff(price: Any) -> PriceTable | None:
    rates = {kind: rate for kind in _KINDS if (rate := getattr(price, f"{kind}_mtok", None)) is not None}
    if "input" not in rates and any(vars(price).values()):
        return None  # It is not sold by the token.
    starts = sorted({0, *(tier.start for rate in rates.values() for tier in getattr(rate, "tiers", ()))})
    free = {"input": 0.0, "output": 0.0}
    tiers = tuple((start, Prices(**free | {k: _at(rate, start) for k, rate in rates.items()})) for start in starts)
    return PriceTable(tiers, _at(price.web_searches_kcount or 0, 0) / 1000)


def _at(rate: Any, start: int) -> float:
    reached = [tier.price for tier in getattr(rate, "tiers", ()) if tier.start <= start]
    return float(reached[-1] if reached else getattr(rate, "base", rate))


if __name__ == "__main__":
    # A run's first replies wait for this, so the package's `__init__`, which loads an updater and httpx2, is not run.
    gc.disable()
    sys.modules["genai_prices"] = module_from_spec(cast(ModuleSpec, find_spec("genai_prices")))
    with suppress(BrokenPipeError):
        for line in sys.stdin.buffer:
            sys.stdout.buffer.write(msgspec.json.encode(list_price(msgspec.json.decode(line, type=PriceQuery))) + b"\n")
            sys.stdout.flush()
