"""Converts the data of the genai-prices package to our `PriceTable`.

`PriceList` runs this module as a child process. Each line of its input is a `PriceQuery` as JSON, which it answers with
one line of output.
"""

import gc
import sys
from contextlib import suppress
from datetime import UTC, datetime
from importlib.util import find_spec, module_from_spec
from typing import Any

import msgspec

from trialkit.config.model_aliases import Prices
from trialkit.tracing.host import PriceQuery, PriceTable

_TOKEN_KINDS = ("input", "output", "cache_read", "cache_write", "cache_write_1h")
_PROVIDER_IDS = {"gemini": "google", "vertex": "google", "bedrock": "aws"}
"""The providers that genai-prices knows by another name than ours."""


def find_list_prices(query: PriceQuery) -> PriceTable | None:
    """Return a model's prices at this moment, or None if they are not known."""
    from genai_prices.data_snapshot import get_snapshot

    snapshot = get_snapshot()
    options: Any = {"service_tier": query.service_tier, "speed": query.speed}
    for provider_id in _list_candidate_providers(snapshot, query):
        with suppress(LookupError):
            _, model = snapshot.find_provider_model(query.model, None, provider_id, None)
            return _convert_prices(model.get_prices(datetime.now(UTC), options))
    return None


def _list_candidate_providers(snapshot: Any, query: PriceQuery) -> list[str | None]:
    """Return the ids of the providers to try, in order. None stands for whichever provider makes the model."""
    try:
        return [snapshot.find_provider(None, None, query.url).id]
    except LookupError:  # The URL is not a known provider's, as with a proxy.
        return [_PROVIDER_IDS.get(query.provider, query.provider), None]


def _convert_prices(model_price: Any) -> PriceTable | None:
    # Each rate is dollars for a million tokens: either a number, or a `base` with `tiers` for longer inputs.
    rates = {}
    for kind in _TOKEN_KINDS:
        rate = getattr(model_price, f"{kind}_mtok", None)
        if rate is not None:
            rates[kind] = rate
    is_free = not any(vars(model_price).values())
    if "input" not in rates and not is_free:
        return None  # The model is not sold by the token.

    thresholds = {0}
    for rate in rates.values():
        thresholds.update(tier.start for tier in getattr(rate, "tiers", ()))

    tiers = []
    for threshold in sorted(thresholds):
        prices = {"input": 0.0, "output": 0.0}
        for kind, rate in rates.items():
            prices[kind] = _get_rate_at(rate, threshold)
        tiers.append((threshold, Prices(**prices)))

    usd_per_thousand_searches = _get_rate_at(model_price.web_searches_kcount or 0, 0)
    return PriceTable(tuple(tiers), search=usd_per_thousand_searches / 1000)


def _get_rate_at(rate: Any, threshold: int) -> float:
    """Return the price that applies to inputs of more than `threshold` tokens."""
    price = getattr(rate, "base", rate)
    for tier in getattr(rate, "tiers", ()):
        if tier.start <= threshold:
            price = tier.price
    return float(price)


def _skip_package_init() -> None:
    """Register genai_prices without running its `__init__`, which loads an updater and httpx2 that we do not use."""
    spec = find_spec("genai_prices")
    assert spec is not None
    sys.modules["genai_prices"] = module_from_spec(spec)


def main() -> None:
    """Answer queries until the input ends."""
    # A run's first replies wait for this process, so it must start quickly.
    gc.disable()
    _skip_package_init()
    with suppress(BrokenPipeError):
        for line in sys.stdin.buffer:
            query = msgspec.json.decode(line, type=PriceQuery)
            sys.stdout.buffer.write(msgspec.json.encode(find_list_prices(query)) + b"\n")
            sys.stdout.flush()


if __name__ == "__main__":
    main()
