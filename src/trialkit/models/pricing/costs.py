"""Calculates what a model call costs from its token counts."""

from trialkit.config.model_aliases import Prices
from trialkit.records.usage import Usage
from trialkit.tracing.host import PriceTable

_MILLION = 1e6


def calculate_cost_parts(
    table: PriceTable, usage: Usage, cache_write_1h: int = 0, searches: int = 0
) -> dict[str, float]:
    """Return the US dollars for each kind of token. No token is in two kinds, so the parts add up to the cost.

    `cache_write_1h` is how many of the tokens written to the provider's cache are kept there for an hour, which costs
    more. `searches` is the number of web searches that the provider made.
    """
    prices = _choose_tier(table, usage.input_tokens)
    cache_read_price = prices.input if prices.cache_read is None else prices.cache_read
    cache_write_price = prices.input if prices.cache_write is None else prices.cache_write
    cache_write_1h_price = cache_write_price if prices.cache_write_1h is None else prices.cache_write_1h

    # Input tokens include the cached ones, and output tokens include reasoning.
    uncached_tokens = max(usage.input_tokens - usage.cache_read_tokens - usage.cache_write_tokens, 0)
    short_write_tokens = usage.cache_write_tokens - cache_write_1h
    reasoning_tokens = min(usage.reasoning_tokens, usage.output_tokens)

    # Prices are for a million tokens, so these amounts are in millionths of a dollar.
    amounts = {
        "input": uncached_tokens * prices.input,
        "cache_read": usage.cache_read_tokens * cache_read_price,
        "cache_write": short_write_tokens * cache_write_price + cache_write_1h * cache_write_1h_price,
        "output": (usage.output_tokens - reasoning_tokens) * prices.output,
        "reasoning": reasoning_tokens * prices.output,
        "searches": searches * table.search * _MILLION,
    }
    return {kind: amount / _MILLION for kind, amount in amounts.items() if amount}


def _choose_tier(table: PriceTable, input_tokens: int) -> Prices:
    """Some models cost more for a long input. The highest tier that the input exceeds applies to the whole call."""
    _, chosen = table.tiers[0]
    for threshold, prices in table.tiers:
        if input_tokens > threshold:
            chosen = prices
    return chosen
