"""Scorers for tool calls. Each reads a transcript, a trial or its spans, or OpenAI's or Anthropic's messages."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from trialkit.errors import quote_names
from trialkit.models.wires.shapes import loads
from trialkit.records.scores import Score
from trialkit.records.transcripts import ToolUse
from trialkit.scorers.messages import read_transcript
from trialkit.scorers.reading import shown
from trialkit.scorers.structure import json_match
from trialkit.values.jsonable import to_jsonable
from trialkit.values.text import pluralize


class _Expected(NamedTuple):
    name: str
    arguments: dict[str, Any] | None

    def __str__(self) -> str:
        return f'"{self.name}"' + ("" if self.arguments is None else f" with {shown(self.arguments)}")

    def met_by(self, call: ToolUse) -> bool:
        return call.name == self.name and (self.arguments is None or bool(json_match(call.arguments, self.arguments)))


def tool_called(
    source: Any, name: str, arguments: Any = None, *, times: int | tuple[int, int | None] = (1, None)
) -> Score:
    """Pass if the tool was called with all of `arguments`, which match as in `json_match`.

    `times` is how many such calls there must be: a number, or the least and the most, where None is no limit.
    """
    expected, (least, most) = _expected(name, arguments), _bounds(times)
    calls = _calls(source)
    count = sum(map(expected.met_by, calls))
    found = f"found {pluralize(count, 'call')} of {expected}"
    if least <= count <= most:
        if most < math.inf:
            _rule_out(expected, calls)
        return Score(True, found)
    if not count:
        return Score(False, _missing(expected, calls))
    wanted = least if least == most else f"at least {least}" if count < least else f"at most {most}"
    return Score(False, f"{found}, expected {wanted}")


def tool_not_called(source: Any, name: str | Iterable[str], arguments: Any = None) -> Score:
    """Pass if the tool, or each of several, was never called; or, given `arguments`, never with those."""
    banned = [_expected(each, arguments) for each in _several(name, "tool_not_called")]
    calls = _calls(source)
    for number, call in enumerate(calls, 1):
        if any(each.met_by(call) for each in banned):
            return Score(False, f'call {number} is of "{call.name}", with {shown(call.arguments)}')
    for each in banned:
        _rule_out(each, calls)
    return Score(True, f"no call of {' or '.join(map(str, banned))} among {pluralize(len(calls), 'call')}")


def tool_order(source: Any, expected: Any, *, exact: bool = False) -> Score:
    """Pass if these calls were made in this order; with `exact`, if no others were.

    Each is a name, a pair of a name and arguments, or `{"name": ..., "arguments": ...}`.
    """
    wanted = [_step(each) for each in _several(expected, "tool_order", may_be_empty=exact)]
    calls, at = _calls(source), 0
    for each in wanted:
        ahead = calls[at : at + 1] if exact else calls[at:]
        if (skipped := next((index for index, call in enumerate(ahead) if each.met_by(call)), None)) is None:
            where = f"as call {at + 1}" if exact else f"after call {at}" if at else ""
            return Score(False, _missing(each, calls, ahead, where))
        at += skipped + 1
    if exact and calls[at:]:
        return Score(False, f"expected {pluralize(at, 'call')}; {_made(calls)}")
    return Score(True, _made(calls))


def _calls(source: Any) -> list[ToolUse]:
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


def _rule_out(expected: _Expected, calls: list[ToolUse]) -> None:
    for call in calls:
        if call.name == expected.name and expected.arguments is not None and not isinstance(call.arguments, dict):
            raise ValueError(f"{expected} cannot be ruled out: a call has the arguments {shown(call.arguments)}")


def _missing(expected: _Expected, calls: list[ToolUse], among: list[ToolUse] | None = None, where: str = "") -> str:
    near = next((call for call in (calls if among is None else among) if call.name == expected.name), None)
    why = json_match(near.arguments, expected.arguments).reason if near else _made(calls)
    return f"no call of {expected}{where and ' '}{where}; {why}"


def _made(calls: list[ToolUse]) -> str:
    return f"it called {quote_names((call.name for call in calls), 30)}"


def _several(given: Any, scorer: str, may_be_empty: bool = False) -> list[Any]:
    if isinstance(given, str) and isinstance(spelled := loads(given), list):  # A spreadsheet's cell.
        given = spelled
    items = list(given) if isinstance(given, Iterable) and not isinstance(given, str | Mapping) else [given]
    if not (items or may_be_empty):
        raise ValueError(f"{scorer} was given no tools. To expect no call, use tool_order(source, [], exact=True)")
    return items


def _step(given: Any) -> _Expected:
    if isinstance(given, list | tuple) and len(given) == 2:
        return _expected(*given)
    if not isinstance(given, Mapping):
        return _expected(given, None)
    if unknown := given.keys() - {"name", "arguments"}:
        raise ValueError(f'an expected call has "name" and "arguments", and not {quote_names(sorted(unknown))}')
    return _expected(given.get("name"), given.get("arguments"))


def _expected(name: Any, arguments: Any) -> _Expected:
    if not isinstance(name, str) or not name.strip() or any(mark in name for mark in ",;[*\n"):
        raise ValueError(f"{shown(name)} is not the name of one tool; give several as a list")
    data = loads(arguments) if isinstance(arguments, str) else to_jsonable(arguments)
    if arguments is not None and not isinstance(data, dict):
        raise ValueError(f'the arguments expected of "{name}" are {shown(arguments)}; give a dict, or None for any')
    return _Expected(name.strip(), data)


def _bounds(times: Any) -> tuple[int, float]:
    least, most = times if isinstance(times, tuple | list) and len(times) == 2 else (times, times)
    if type(least) is int and (least > 0 if most is None else type(most) is int and 0 <= least <= most):
        return least, math.inf if most is None else most
    raise ValueError(f"times is {shown(times)}; give a whole number, or the least and the most, as in (1, 3)")
