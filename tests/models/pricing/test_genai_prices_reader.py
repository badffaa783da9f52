"""The reader uses genai-prices below its public interface. These tests fail if a new version changes that part."""

import subprocess
import sys

import genai_prices
import msgspec
import pytest

from trialkit.models.pricing.costs import calculate_cost_parts
from trialkit.models.pricing.genai_prices_reader import find_list_prices
from trialkit.records.usage import Usage
from trialkit.tracing.host import PriceQuery, PriceTable


@pytest.mark.parametrize("input_tokens", [1000, 300_000])  # The second is in a higher tier for some models.
@pytest.mark.parametrize(
    ("query", "provider_id"),
    [
        (PriceQuery("gpt-5-mini", url="https://api.openai.com/v1/chat/completions"), "openai"),
        (PriceQuery("claude-sonnet-4-5", "anthropic"), "anthropic"),
        (PriceQuery("gemini-2.5-pro", "gemini"), "google"),
    ],
)
def test_costs_agree_with_the_public_calculator(query, provider_id, input_tokens):
    tokens = {"input_tokens": input_tokens, "output_tokens": 500, "cache_read_tokens": 200}
    expected = genai_prices.calc_price(genai_prices.Usage(**tokens), query.model, provider_id=provider_id)
    parts = calculate_cost_parts(find_list_prices(query), Usage(calls=1, **tokens))
    assert sum(parts.values()) == pytest.approx(float(expected.total_price))


def test_the_prices_of_cache_writes_and_searches_are_found():
    table = find_list_prices(PriceQuery("claude-sonnet-4-5", "anthropic"))
    _, prices = table.tiers[0]
    assert prices.input < prices.cache_write < prices.cache_write_1h
    assert table.search > 0


@pytest.mark.slow
def test_the_child_process_gives_the_same_prices_without_the_package_init():
    query = PriceQuery("gpt-5-mini", "openai")
    command = [sys.executable, "-m", "trialkit.models.pricing.genai_prices_reader"]
    child = subprocess.run(command, input=msgspec.json.encode(query) + b"\n", capture_output=True, check=True)
    assert msgspec.json.decode(child.stdout, type=PriceTable) == find_list_prices(query)
