"""Read the `usage` object of OpenAI's formats, with the variations of the providers that copy them."""

from trialkit.records.usage import Usage
from trialkit.values.json_data import Json, read_count


def read_openai_usage(usage: Json | None, input_field: str, output_field: str) -> Usage | None:
    """Return the token counts, or None if there are none. The two fields' names depend on the format."""
    if not usage or usage.get(input_field) is None:
        return None
    input_tokens = read_count(usage, input_field)
    output_tokens = read_count(usage, output_field)
    input_details = usage.get(f"{input_field}_details")
    reasoning_tokens = read_count(usage.get(f"{output_field}_details"), "reasoning_tokens")

    # Gemini and xAI bill for reasoning tokens that they count only in the total.
    unlisted_tokens = read_count(usage, "total_tokens") - input_tokens - output_tokens
    if unlisted_tokens > 0 and output_field in usage:
        output_tokens += unlisted_tokens
        reasoning_tokens = reasoning_tokens or unlisted_tokens

    # The second name is DeepSeek's.
    cached_tokens = read_count(input_details, "cached_tokens") or read_count(usage, "prompt_cache_hit_tokens")
    return Usage(
        calls=1,
        input_tokens=input_tokens,
        output_tokens=output_tokens,
        cache_read_tokens=cached_tokens,
        cache_write_tokens=read_count(input_details, "cache_write_tokens"),
        reasoning_tokens=reasoning_tokens,
    )


def read_reported_cost(usage: Json | None) -> float | None:
    """Return the cost in US dollars that OpenRouter reports, or None if there is none."""
    if not usage:
        return None
    cost = usage.get("cost")
    if not isinstance(cost, int | float):
        return None
    if usage.get("is_byok"):  # With "bring your own key", `cost` is only OpenRouter's fee.
        details = usage.get("cost_details") or {}
        cost += details.get("upstream_inference_cost") or 0
    return float(cost)
