"""Where to put the breakpoints of Anthropic's prompt cache.

A request may have four. An entry is written only at a breakpoint, and is looked for at most 20 blocks before one. So
one breakpoint ends the system prompt, which follows the tools; one ends the conversation; and one is where the previous
request ended, however many blocks have come since. Thinking blocks cannot be marked, and only replies have those.
"""

from trialkit.values.json_data import Json


def blocks_to_mark(system: list[Json], messages: list[Json]) -> list[list[Json]]:
    """Return the lists of content blocks whose ends should get a breakpoint."""
    user_contents = [message["content"] for message in messages if message["role"] == "user"]
    return [blocks for blocks in (system, *user_contents[-2:]) if blocks]
