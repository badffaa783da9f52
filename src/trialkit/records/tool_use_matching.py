"""Decide whether two records describe the same tool call.

One call can be seen up to three times: in the model's reply, as a tool span, and in the agent's own report.
"""

from typing import Any

from msgspec.structs import replace

from trialkit.records.transcripts import ToolUse
from trialkit.values.jsonable import to_text


def is_same_call(first: ToolUse, second: ToolUse) -> bool:
    if first.name != second.name:
        return False
    if first.id and first.id == second.id:
        return True
    return _arguments_agree(first.arguments, second.arguments)


def find_same_call(call: ToolUse, calls: list[ToolUse], candidates: list[int]) -> int | None:
    """Return the index of the best match for `call`, among the `candidates` indexes into `calls`."""

    def mismatches(index: int) -> tuple[bool, bool]:
        # Equal arguments count most, and then an equal id. A tie goes to the first candidate.
        return calls[index].arguments != call.arguments, calls[index].id != call.id

    matches = [index for index in candidates if is_same_call(calls[index], call)]
    return min(matches, key=mismatches, default=None)


def merge_calls(traced: list[ToolUse], reported: list[ToolUse]) -> list[ToolUse]:
    """Combine the traced calls with those that the agent reported. Each appears once, in an order that fits both."""
    traced = list(traced)
    unmatched = list(range(len(traced)))
    merged = []
    next_traced = 0  # The traced calls before this index are in `merged`.
    for call in reported:
        index = find_same_call(call, traced, unmatched)
        if index is None:
            merged.append(call)
            continue
        unmatched.remove(index)
        if traced[index].result is None:
            traced[index] = replace(traced[index], result=call.result)
        merged.extend(traced[next_traced : index + 1])
        next_traced = max(next_traced, index + 1)
    merged.extend(traced[next_traced:])
    return merged


def _arguments_agree(first: Any, second: Any) -> bool:
    """Compare loosely, since a function may receive more arguments than the model gave, or converted ones."""
    if isinstance(first, dict) and isinstance(second, dict):
        shared_keys = first.keys() & second.keys()
        return all(_arguments_agree(first[key], second[key]) for key in shared_keys)
    if isinstance(first, list) and isinstance(second, list):
        return len(first) == len(second) and all(map(_arguments_agree, first, second))
    if first is None or second is None:
        return True
    if isinstance(first, dict) or isinstance(second, dict):  # A dict cannot be compared with another kind of value.
        return True
    if first == second:
        return True
    return to_text(first).strip().casefold() == to_text(second).strip().casefold()
