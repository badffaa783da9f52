"""What OpenAI's models refuse on Chat Completions, going by their names."""

import re

_GPT_VERSION = re.compile(r"gpt-(?P<major>[1-9])(\.(?P<minor>\d+))?(?!\d)")


def is_reasoning_model(model: str) -> bool:
    """Return whether a model is GPT-5 or later, or of the o-series. These refuse `max_tokens`."""
    return _read_version(model) >= (5, 0) or re.match(r"o\d\b", model) is not None


def needs_responses_api(model: str, has_tools: bool, reasoning_effort: str | None) -> bool:
    """Return whether Chat Completions would refuse a request for having both tools and reasoning."""
    if not has_tools or reasoning_effort == "none":
        return False
    version = _read_version(model)
    if reasoning_effort:
        return version >= (5, 4)
    return version >= (5, 6)  # These refuse tools even when the request says nothing of reasoning.


def _read_version(model: str) -> tuple[int, int]:
    """Return (5, 6) for "gpt-5.6-luna", and (0, 0) for a name that has no such version."""
    match = _GPT_VERSION.match(model)
    if match is None:
        return 0, 0
    return int(match["major"]), int(match["minor"] or 0)
