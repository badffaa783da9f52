"""Evaluates JavaScript that only reads properties, such as `json.choices[0].text`, so that it needs no Node."""

import re
from typing import Any, NamedTuple

from trialkit.promptfoo.js_values import parse_json, to_string
from trialkit.promptfoo.scripts.process import ScriptError

_STEP = re.compile(
    r"""
    (?P<optional>\?)?\.(?P<name>[A-Za-z_$][\w$]*)
    | (?P<optional_item>\?\.)?\[\s*(?: (?P<index>0|[1-9]\d{0,8}) | "(?P<double>[^"\\]*)" | '(?P<single>[^'\\]*)' )\s*\]
    """,
    re.VERBOSE | re.ASCII,
)
_START = re.compile(r"JSON\.parse\((?P<parsed>\w+)\)|(?P<plain>\w+)", re.ASCII)


class _Step(NamedTuple):
    key: str
    optional: bool


class PropertyPath(NamedTuple):
    """A variable, perhaps inside `JSON.parse(...)`, and the properties that are read from it."""

    variable: str
    parses_json: bool
    steps: list[_Step]

    def evaluate(self, variables: dict[str, Any]) -> Any:
        """Return the value, with None for `undefined`. Raises ScriptError where JavaScript would throw."""
        value = variables[self.variable]
        if self.parses_json:
            try:
                value = parse_json(to_string(value))
            except ValueError as error:
                raise ScriptError(f"{self.variable} is not JSON: {error}") from None

        for step in self.steps:
            if value is None and step.optional:
                return None
            if value is None:
                raise ScriptError(f'cannot read "{step.key}", because the value before it is missing')
            value = _read_property(value, step.key)
        return value


def parse_property_path(code: str, variables: list[str]) -> PropertyPath | None:
    """Return None if the code does more than read properties of one of the variables."""
    code = code.strip()
    start = _START.match(code)
    if start is None:
        return None
    variable = start["parsed"] or start["plain"]
    if variable not in variables:
        return None

    steps = []
    offset = start.end()
    while offset < len(code):
        match = _STEP.match(code, offset)
        if match is None:
            return None
        key = match["name"] or match["index"] or match["double"] or match["single"] or ""
        steps.append(_Step(key, optional=bool(match["optional"] or match["optional_item"])))
        offset = match.end()

    # Every object inherits these two, so they are never missing.
    if any(step.key in ("constructor", "__proto__") for step in steps):
        return None
    return PropertyPath(variable, bool(start["parsed"]), steps)


def _read_property(value: Any, key: str) -> Any:
    if isinstance(value, dict):
        return value.get(key)
    if isinstance(value, str):
        value = to_code_units(value)
    elif not isinstance(value, list):
        return None

    if key == "length":
        return len(value)
    if re.fullmatch(r"0|[1-9][0-9]*", key) and int(key) < len(value):
        return value[int(key)]
    return None


def to_code_units(text: str) -> str:
    """Return the text as JavaScript counts it, with a pair of surrogates for each character past U+FFFF."""
    if text.isascii():
        return text
    return re.sub("[\U00010000-\U0010ffff]", _split_into_surrogates, text)


def _split_into_surrogates(match: re.Match[str]) -> str:
    high, low = divmod(ord(match[0]) - 0x10000, 0x400)
    return chr(0xD800 + high) + chr(0xDC00 + low)
