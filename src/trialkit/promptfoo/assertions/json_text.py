"""Finds JSON objects in text as leniently as promptfoo does, which reads what is not JSON as YAML."""

import json
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from trialkit.promptfoo.assertions.check import CannotCheck
from trialkit.promptfoo.documents.errors import DocumentError
from trialkit.promptfoo.documents.yaml_text import parse_document
from trialkit.promptfoo.js_values import parse_json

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

    try:
        return parse_document(text, Path()).data
    except DocumentError as error:
        raise ValueError(str(error)) from None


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
    try:
        return parse_yaml(with_yaml_comments)
    except ValueError:
        return None
