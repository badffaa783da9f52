"""Finds JSON objects in text as leniently as promptfoo does, which reads what is not JSON as YAML."""

import json
import re
import warnings
from contextlib import suppress
from typing import Any

from trialkit.promptfoo.assertions.check import CannotCheck
from trialkit.promptfoo.js_values import parse_json, to_string

_MAX_OBJECT_CHARACTERS = 100_000
MAX_LENIENT_CHARACTERS = 300_000
"""How much broken JSON is read as YAML for one text. Each unclosed brace makes the rest be read again."""

_BRACE = re.compile("[{}]")
_STRING_URL_OR_COMMENT = re.compile(r""""(?:\\.|[^"\\\n])*"?|(?<![a-zA-Z])'[^'\n]*'?|://\S*|(?P<comment>//.*)""")


def find_json_objects(text: str) -> list[dict[str, Any]]:
    """Return the outermost objects, in order. Quotes may be single or absent, and closing braces may be missing."""
    decoder = json.JSONDecoder(parse_constant=parse_json)
    objects = []
    lenient_characters = 0
    start = text.find("{")
    while start != -1:
        window = text[start : start + _MAX_OBJECT_CHARACTERS]
        try:
            found, length = decoder.raw_decode(window)
        except (ValueError, RecursionError):
            length, unclosed = _measure_braces(window)
            lenient_characters += length
            if lenient_characters > MAX_LENIENT_CHARACTERS:
                raise CannotCheck("the text has too much broken JSON to search") from None
            found = _read_leniently(window[:length] + "}" * unclosed)

        if isinstance(found, dict):
            objects.append(found)
            start = text.find("{", start + length)
        else:
            start = text.find("{", start + 1)
    return objects


def parse_yaml(text: str) -> Any:
    """Return the JSON data that JSON or YAML text holds. Raises ValueError."""
    with suppress(ValueError):
        return parse_json(text)

    from ruamel.yaml import YAML
    from ruamel.yaml.error import YAMLError

    reader = YAML(typ="safe", pure=True)
    reader.allow_duplicate_keys = True
    try:
        with warnings.catch_warnings(action="ignore"):
            return _to_json_data(reader.load(text))
    except (YAMLError, RecursionError, TypeError) as error:
        raise ValueError(" ".join(str(error).split())) from None


def _to_json_data(value: Any) -> Any:
    if isinstance(value, dict):
        return {to_string(key): _to_json_data(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_to_json_data(item) for item in value]
    if value is None or isinstance(value, str | int | float):
        return value
    return str(value)


def _measure_braces(text: str) -> tuple[int, int]:
    """Return where the first brace is closed or the text ends, and how many braces are open there."""
    depth = 0
    for brace in _BRACE.finditer(text):
        depth += 1 if brace[0] == "{" else -1
        if depth == 0:
            return brace.end(), 0
    return len(text), depth


def _read_leniently(text: str) -> Any:
    with_yaml_comments = _STRING_URL_OR_COMMENT.sub(lambda match: "#" if match["comment"] else match[0], text)
    if "&" in text and re.search(r"[\s,\[{]\*\w", text):
        return None  # YAML's aliases can make a short text expand without limit.
    try:
        return parse_yaml(with_yaml_comments)
    except ValueError:
        return None
