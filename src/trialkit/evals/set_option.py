"""Parses the text of `--set AXIS=VALUES`. Raises ValueError for text that is wrong."""

import json
from typing import Any

import msgspec

from trialkit.errors import quote_names
from trialkit.evals.axis import Axis
from trialkit.values.jsonable import to_text

_PYTHON_CONSTANTS = {"True": True, "False": False, "None": None}


def parse_axis_values(axis: Axis, text: str, example: Any) -> list[Any]:
    """Parse a JSON list, or values separated by commas.

    A value gets the type of the axis's other values. If there are none, `example` gives the type: `int`, or `3`.
    """
    if text.startswith("["):
        return _parse_json_list(axis.name, text)
    is_one_label = any(to_text(label) == text for label in axis.labels)  # A label may contain commas.
    parts = [text] if is_one_label else _split_at_commas(axis.name, text)
    return [_parse_value(axis, part.strip(), example) for part in parts]


def _parse_json_list(name: str, text: str) -> list[Any]:
    try:
        values = msgspec.json.decode(text, type=list[Any])
    except msgspec.DecodeError:
        values = []
    if not values:
        raise ValueError(
            f'--set {name}={text} starts with "[", so it must be a JSON list with values, as in ["a", "b"]'
        )
    return values


def _split_at_commas(name: str, text: str) -> list[str]:
    """Split at every comma that is not inside a JSON object."""
    parts = []
    remaining = text
    while True:
        remaining = remaining.lstrip()
        object_end = _find_end_of_json_object(remaining)
        tail, comma, after_comma = remaining[object_end:].partition(",")
        parts.append(remaining[:object_end] + tail)
        if not comma:
            return parts
        if tail.count("{") > tail.count("}"):
            raise ValueError(
                f"--set {name}={text} has a comma inside braces, and is not valid JSON. "
                'Write an object as {"a": 1, "b": 2}, or text with commas in a list: ["a, b"]'
            )
        remaining = after_comma


def _find_end_of_json_object(text: str) -> int:
    """Return the length of the JSON object that the text starts with, or 0 if it starts with none."""
    if not text.startswith("{"):
        return 0
    try:
        _, end = json.JSONDecoder().raw_decode(text)
    except (ValueError, RecursionError):
        return 0
    return end


def _parse_value(axis: Axis, text: str, example: Any) -> Any:
    if not axis.labelled:
        for entry in axis.entries.values():
            if to_text(entry.label) == text:
                return entry.value
    if not text:
        raise ValueError(f"--set {axis.name} has an empty value. If that is meant, write {axis.name}='[\"\"]'")

    types = {type(label) for label in axis.labels}
    if not types:
        types = {example if isinstance(example, type) else type(example)}
    if axis.labelled or types == {str}:
        return text
    if any(callable(entry.value) for entry in axis.entries.values()):
        raise ValueError(f'axis "{axis.name}" has no "{text}"; its labels are {quote_names(axis.labels)}')

    value = _parse_literal(axis.name, text, types)
    # 1 and 1.0 must not become two different variants.
    for label in axis.labels:
        if type(label) in (int, float) and label == value:
            return label
    if types == {float} and type(value) is int:
        return float(value)
    return value


def _parse_literal(name: str, text: str, types: set[type]) -> Any:
    """Parse JSON or a Python constant. Other text stays text, unless the axis's types rule that out."""
    if text in _PYTHON_CONSTANTS:
        return _PYTHON_CONSTANTS[text]
    json_text = f"0{text}" if text.startswith(".") else text  # JSON does not allow ".5".
    try:
        return msgspec.json.decode(json_text)
    except msgspec.DecodeError:
        if types <= {int, float, bool}:
            expected = "a bool" if types == {bool} else "a number"
            raise ValueError(f'axis "{name}" takes {expected}, not "{text}"') from None
        if types == {dict} and text.startswith("{"):
            raise ValueError(f'axis "{name}" takes a JSON object, as in {{"a": 1}}, not {text}') from None
        return text
