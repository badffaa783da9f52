"""Reading token counts that were logged as OpenAI, Anthropic or LangChain reports them."""

from trialkit.records.usage import Usage
from trialkit.values.json_data import Json, read_count

_DETAILS_KEYS = (
    "prompt_tokens_details",
    "input_tokens_details",
    "input_token_details",
    "completion_tokens_details",
    "output_tokens_details",
    "output_token_details",
)


def read_usage(counts: Json | None) -> Usage:
    """Return the usage of one model call. Missing counts are 0."""
    counts = counts or {}
    details: Json = {}
    for key in _DETAILS_KEYS:
        details |= counts.get(key) or {}

    # Anthropic counts cached tokens apart from the other input tokens.
    extra_reads = read_count(counts, "cache_read_input_tokens")
    extra_writes = read_count(counts, "cache_creation_input_tokens")
    input_tokens = read_count(counts, "input_tokens") + extra_reads + extra_writes
    return Usage(
        calls=1,
        input_tokens=read_count(counts, "prompt_tokens") or input_tokens,
        output_tokens=read_count(counts, "completion_tokens") or read_count(counts, "output_tokens"),
        cache_read_tokens=extra_reads or read_count(details, "cached_tokens") or read_count(details, "cache_read"),
        cache_write_tokens=extra_writes or read_count(details, "cache_creation"),
        reasoning_tokens=read_count(details, "reasoning_tokens") or read_count(details, "reasoning"),
    )
