"""Scorers for tool calls. Each reads a transcript, a trial or its spans, or OpenAI's or Anthropic's messages."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from trialkit.errors import quote_names
from trialkit.records.scores import Score
from trialkit.records.transcripts import ToolUse
from trialkit.scorers.messages import read_transcript
from trialkit.scorers.reading import quote
from trialkit.scorers.structure import json_match
from trialkit.values.json_data import try_parse_json
from trialkit.values.jsonable import to_jsonable
from trialkit.values.text import pluralize


class _ExpectedCall(NamedTuple):
    """A tool call to look for. If `arguments` is None, any arguments match."""

    name: str
    arguments: dict[str, Any] | None

    def __str__(self) -> str:
        if self.arguments is None:
            return f'"{self.name}"'
        return f'"{self.name}" with {quote(self.arguments)}'

    def matches(self, call: ToolUse) -> bool:
        if call.name != self.name:
            return False
        return self.arguments is None or bool(json_match(call.arguments, self.arguments))


def tool_called(
    source: Any, name: str, arguments: Any = None, *, times: int | tuple[int, int | None] = (1, None)
) -> Score:
    """Pass if the tool was called with all of `arguments`, which match as in `json_match`.

    `times` is how many such calls there must be: a number, or the least and the most, where None is no limit.
    """
    expected = _read_expected_call(name, arguments)
    least, most = _read_times(times)
    calls = _read_calls(source)
    count = sum(expected.matches(call) for call in calls)

    found = f"found {pluralize(count, 'call')} of {expected}"
    if least <= count <= most:
        if most < math.inf:
            _require_readable_arguments(expected, calls)
        return Score(True, found)
    if count == 0:
        return Score(False, _describe_missing_call(expected, calls, candidates=calls))
    if least == most:
        return Score(False, f"{found}, expected {least}")
    if count < least:
        return Score(False, f"{found}, expected at least {least}")
    return Score(False, f"{found}, expected at most {most}")


def tool_not_called(source: Any, name: str | Iterable[str], arguments: Any = None) -> Score:
    """Pass if the tool, or each of several, was never called; or, given `arguments`, never with those."""
    names = _to_list(name, "tool_not_called")
    banned_calls = [_read_expected_call(banned_name, arguments) for banned_name in names]
    calls = _read_calls(source)
    for number, call in enumerate(calls, start=1):
        if any(banned.matches(call) for banned in banned_calls):
            return Score(False, f'call {number} is of "{call.name}", with {quote(call.arguments)}')
    for banned in banned_calls:
        _require_readable_arguments(banned, calls)
    description = " or ".join(str(banned) for banned in banned_calls)
    return Score(True, f"no call of {description} among {pluralize(len(calls), 'call')}")


def tool_order(source: Any, expected: Any, *, exact: bool = False) -> Score:
    """Pass if these calls were made in this order; with `exact`, if no others were.

    Each is a name, a pair of a name and arguments, or `{"name": ..., "arguments": ...}`.
    """
    steps = [_read_expected_step(step) for step in _to_list(expected, "tool_order", may_be_empty=exact)]
    calls = _read_calls(source)

    position = 0  # The index of the first call that comes after the previous step's.
    for step in steps:
        candidates = calls[position : position + 1] if exact else calls[position:]
        offset = _find_first_match(step, candidates)
        if offset is None:
            where = ""
            if exact:
                where = f" as call {position + 1}"
            elif position > 0:
                where = f" after call {position}"
            return Score(False, _describe_missing_call(step, calls, candidates, where))
        position += offset + 1

    if exact and position < len(calls):
        return Score(False, f"expected {pluralize(position, 'call')}; {_describe_calls(calls)}")
    return Score(True, _describe_calls(calls))


def _find_first_match(expected: _ExpectedCall, calls: list[ToolUse]) -> int | None:
    for index, call in enumerate(calls):
        if expected.matches(call):
            return index
    return None


def _read_calls(source: Any) -> list[ToolUse]:
    """Return the tool calls in `source`. Raise ValueError if there may be some that cannot be seen."""
    try:
        transcript = read_transcript(source)
    except ValueError as error:
        raise ValueError(f"tool calls cannot be read: {error}. Give trial.transcript, or the messages") from None
    calls = transcript.tool_calls
    if transcript.why_hidden:
        raise ValueError(f"tool calls cannot be read: {transcript.why_hidden}")
    if transcript.tools_hidden:
        raise ValueError(
            "tool calls cannot be read: no model or tool call of this agent was traced. "
            'Have it reply with {"content": text, "tool_calls": [...]}, even where the list is empty'
        )
    if not calls and not any(message.role == "assistant" for message in transcript.messages):
        raise ValueError(
            "tool calls cannot be read: there is no reply, model call or tool span here. "
            'Give trial.transcript, and trace tools with tk.span(name, kind="tool")'
        )
    return calls


def _require_readable_arguments(expected: _ExpectedCall, calls: list[ToolUse]) -> None:
    """Before passing because a call is absent, check that no call with unreadable arguments could be that call."""
    if expected.arguments is None:
        return
    for call in calls:
        if call.name == expected.name and not isinstance(call.arguments, dict):
            raise ValueError(f"{expected} cannot be ruled out: a call has the arguments {quote(call.arguments)}")


def _describe_missing_call(
    expected: _ExpectedCall, calls: list[ToolUse], candidates: list[ToolUse], where: str = ""
) -> str:
    """If one of `candidates` is of the right tool, say how its arguments differ. Otherwise list all the calls."""
    for call in candidates:
        if call.name == expected.name:
            difference = json_match(call.arguments, expected.arguments).reason
            return f"no call of {expected}{where}; {difference}"
    return f"no call of {expected}{where}; {_describe_calls(calls)}"


def _describe_calls(calls: list[ToolUse]) -> str:
    return f"it called {quote_names((call.name for call in calls), 30)}"


def _to_list(given: Any, scorer: str, may_be_empty: bool = False) -> list[Any]:
    """Return one tool, several, or a JSON list in text (as a CSV cell holds one) as a list."""
    if isinstance(given, str):
        parsed = try_parse_json(given)
        if isinstance(parsed, list):
            given = parsed
    is_collection = isinstance(given, Iterable) and not isinstance(given, str | Mapping)
    items = list(given) if is_collection else [given]
    if not items and not may_be_empty:
        raise ValueError(f"{scorer} was given no tools. To expect no call, use tool_order(source, [], exact=True)")
    return items


def _read_expected_step(given: Any) -> _ExpectedCall:
    """Read one item of the list that `tool_order` expects."""
    if isinstance(given, list | tuple) and len(given) == 2:
        return _read_expected_call(*given)
    if not isinstance(given, Mapping):
        return _read_expected_call(given, None)
    unknown = given.keys() - {"name", "arguments"}
    if unknown:
        raise ValueError(f'an expected call has "name" and "arguments", and not {quote_names(sorted(unknown))}')
    return _read_expected_call(given.get("name"), given.get("arguments"))


def _read_expected_call(name: Any, arguments: Any) -> _ExpectedCall:
    # A list or a wildcard in a name would match no call, so `tool_not_called` would always pass.
    if not isinstance(name, str) or not name.strip() or any(mark in name for mark in ",;[*\n"):
        raise ValueError(f"{quote(name)} is not the name of one tool; give several as a list")
    data = try_parse_json(arguments) if isinstance(arguments, str) else to_jsonable(arguments)
    if arguments is not None and not isinstance(data, dict):
        raise ValueError(f'the arguments expected of "{name}" are {quote(arguments)}; give a dict, or None for any')
    return _ExpectedCall(name.strip(), data)


def _read_times(times: Any) -> tuple[int, float]:
    """Return the least and the most calls that `times` allows."""
    is_pair = isinstance(times, tuple | list) and len(times) == 2
    least, most = times if is_pair else (times, times)
    if type(least) is int:
        if most is None and least > 0:  # (0, None) is refused, because nothing could fail it.
            return least, math.inf
        if type(most) is int and 0 <= least <= most:
            return least, most
    raise ValueError(f"times is {quote(times)}; give a whole number, or the least and the most, as in (1, 3)")
