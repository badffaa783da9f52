"""Scorers for JSON: an output may be JSON text, a reply with one fenced block of it, or data."""

import re
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

import msgspec

from trialkit.records.scores import Score
from trialkit.scorers.reading import NO_OUTPUT, quote, to_comparable
from trialkit.scorers.string_formats import build_format_checker
from trialkit.values.json_schemas import BadSchema, describe_violation, make_validator
from trialkit.values.jsonable import MAX_DEPTH, NotPlain, to_jsonable
from trialkit.values.text import truncate
from trialkit.values.thinking import split_reply

_FENCED_BLOCK = r"(?ims)```(?:json)?[ \t\r]*+\n?(.*?)```(?=[ \t\r]*+$)"
_MAX_REPORTED_DIFFERENCES = 5
_MAX_FENCES = 100  # Searching a reply with many unclosed fences would take quadratic time.


class _NotJson(ValueError):
    """A text is not JSON. The message says why."""


class _UnsupportedType(Exception):
    """JSON cannot be checked against a type. msgspec would blame a ValueError or a TypeError on the output."""


def _read_json(value: Any) -> Any:
    """Return a value as plain data. Text is parsed as JSON or, failing that, as a reply with one fenced block."""
    if not isinstance(value, str):
        return to_jsonable(value)
    try:
        return _parse_json(value)
    except _NotJson:
        reply = split_reply(value).answer
        blocks = re.findall(_FENCED_BLOCK, reply) if reply.count("```") < _MAX_FENCES else []
        if len(blocks) > 1:
            raise _NotJson(f"it has {len(blocks)} fenced blocks") from None
        return _parse_json(blocks[0] if blocks else reply)


def _parse_json(text: str) -> Any:
    try:
        valid_text = to_jsonable(text.removeprefix("\ufeff"))  # Without a byte order mark or lone surrogates.
        return to_jsonable(msgspec.json.decode(valid_text), strict=True)
    except msgspec.DecodeError as error:
        raise _NotJson(str(error)) from None
    except (RecursionError, NotPlain):
        raise _NotJson(f"it is nested over {MAX_DEPTH} deep") from None


def _not_json_score(output: Any, problem: _NotJson) -> Score:
    return Score(False, f"{quote(output)} is not JSON: {problem}")


def json_schema(output: Any, schema: Any) -> Score:
    """Pass if the output is JSON that fits `schema`: a JSON Schema, or a type such as a dataclass or `list[int]`.

    `{}` takes any JSON. A `$ref` is never fetched.
    """
    is_schema = schema is None or isinstance(schema, Mapping | str | bool | list)
    validator = _build_validator(schema) if is_schema else None
    if output is None:
        return NO_OUTPUT
    try:
        data = _read_json(output)
    except _NotJson as problem:
        return _not_json_score(output, problem)

    violation = describe_violation(data, validator) if validator else _describe_type_violation(data, schema)
    if violation:
        return Score(False, truncate(violation, 400))
    return Score(True, "fits the schema")


def _build_validator(given: Any) -> Any:
    example = 'give a JSON Schema such as {"type": "object", "required": ["name"]}, or a type'
    try:
        schema = _read_json(given)
        validator = make_validator(schema)
    except (_NotJson, BadSchema) as error:
        raise ValueError(f"the schema is not valid: {error}; {example}") from None
    # A schema such as {"age": "integer"} is valid, but accepts everything, which cannot be what was meant.
    if isinstance(schema, dict) and schema and not schema.keys() & validator.VALIDATORS.keys():
        raise ValueError(f"the schema {quote(schema)} has no keyword that checks anything; {example}")
    return validator.evolve(format_checker=build_format_checker())


def _describe_type_violation(data: Any, expected_type: Any) -> str:
    """Say how `data` fails to fit a Python type, or return "" if it fits."""
    try:
        msgspec.json.decode(msgspec.json.encode(data), type=expected_type, dec_hook=_validate_model)
    except msgspec.ValidationError as error:
        return str(error)
    except (_UnsupportedType, TypeError) as error:
        raise ValueError(
            f"JSON cannot be checked against {expected_type!r} ({error}); give a JSON Schema instead"
        ) from None
    return ""


def _validate_model(expected_type: Any, data: Any) -> Any:
    """Validate a pydantic model. msgspec calls this for each type that it does not know."""
    if expected_type is object:
        return data
    if not hasattr(expected_type, "model_validate_json"):
        raise _UnsupportedType("it is not a JSON type, a dataclass, a TypedDict or a pydantic model")
    return expected_type.model_validate_json(msgspec.json.encode(data), strict=True)


def json_match(output: Any, expected: Any) -> Score:
    """Pass if the output has all that `expected` has. Its objects may have more keys, at any depth.

    Lists match in length and order. An expected `{}` matches only an empty object.
    """
    try:
        want = _read_json(expected)
    except _NotJson as problem:
        raise ValueError(f"the expected value {quote(expected)} is not JSON: {problem}; give a dict or list") from None
    if want is None:
        raise ValueError("json_match has no expected value; give a dict or list, or use exact to expect None")
    try:
        got = _read_json(output)
    except _NotJson as problem:
        return _not_json_score(output, problem)
    differences = list(islice(_iter_differences(got, want, "$"), _MAX_REPORTED_DIFFERENCES))
    if differences:
        return Score(False, "; ".join(differences))
    return Score(True, "has all that is expected")


def _iter_differences(got: Any, want: Any, path: str) -> Iterator[str]:
    """Describe each place where `got` lacks what `want` has. `path` is their location, such as `$.items[0]`."""
    if isinstance(got, dict) and isinstance(want, dict) and want:
        for key, value in want.items():
            if key in got:
                yield from _iter_differences(got[key], value, f"{path}.{key}")
            else:
                yield f"{path}.{key} is missing"
    elif isinstance(got, list) and isinstance(want, list):
        if len(got) != len(want):
            yield f"{path}: expected a list of {len(want)}, got one of {len(got)}"
        for index, (got_item, wanted_item) in enumerate(zip(got, want, strict=False)):
            yield from _iter_differences(got_item, wanted_item, f"{path}[{index}]")
    elif to_comparable(got) != to_comparable(want):
        yield f"{path}: expected {quote(want)}, got {quote(got)}"
