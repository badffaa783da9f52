"""Scorers for JSON: an output may be JSON text, a reply with one fenced block of it, or data."""

import re
from collections.abc import Iterator, Mapping
from itertools import islice
from typing import Any

import msgspec

from trialkit.records.scores import Score
from trialkit.scorers.reading import NO_OUTPUT, comparable, shown
from trialkit.values.json_schemas import BadSchema, describe_violation, make_validator
from trialkit.values.jsonable import MAX_DEPTH, NotPlain, to_jsonable
from trialkit.values.text import truncate
from trialkit.values.thinking import split_reply

_FENCED = r"(?ims)```(?:json)?[ \t\r]*+\n?(.*?)```(?=[ \t\r]*+$)"
_MOST_DIFFERENCES = 5


class _NotJson(ValueError):
    pass


class _Unsupported(Exception):
    """Not a ValueError or TypeError, which msgspec would report as a fault of the output."""


def _decoded(value: Any) -> Any:
    if not isinstance(value, str):
        return to_jsonable(value)
    try:
        return _parsed(value)
    except _NotJson:
        reply = split_reply(value).answer
        blocks = re.findall(_FENCED, reply) if reply.count("```") < 100 else []
        if len(blocks) > 1:
            raise _NotJson(f"it has {len(blocks)} fenced blocks") from None
        return _parsed(blocks[0] if blocks else reply)


def _parsed(text: str) -> Any:
    try:
        return to_jsonable(msgspec.json.decode(to_jsonable(text.removeprefix("\ufeff"))), strict=True)
    except msgspec.DecodeError as error:
        raise _NotJson(str(error)) from None
    except (RecursionError, NotPlain):
        raise _NotJson(f"it is nested over {MAX_DEPTH} deep") from None


def _unreadable(output: Any, problem: _NotJson) -> Score:
    return Score(False, f"{shown(output)} is not JSON: {problem}")


def json_schema(output: Any, schema: Any) -> Score:
    """Pass if the output is JSON that fits `schema`: a JSON Schema, or a type such as a dataclass or `list[int]`.

    `{}` takes any JSON. A `$ref` is never fetched.
    """
    is_schema = schema is None or isinstance(schema, Mapping | str | bool | list)
    validator = _validator(schema) if is_schema else None
    if output is None:
        return NO_OUTPUT
    try:
        data = _decoded(output)
    except _NotJson as problem:
        return _unreadable(output, problem)
    fault = describe_violation(data, validator) if validator else _type_fault(data, schema)
    return Score(False, truncate(fault, 400)) if fault else Score(True, "fits the schema")


def _validator(given: Any) -> Any:
    example = 'give a JSON Schema such as {"type": "object", "required": ["name"]}, or a type'
    try:
        validator = make_validator(schema := _decoded(given))
    except (_NotJson, BadSchema) as error:
        raise ValueError(f"the schema is not valid: {error}; {example}") from None
    if isinstance(schema, dict) and schema and not schema.keys() & validator.VALIDATORS.keys():
        raise ValueError(f"the schema {shown(schema)} has no keyword that checks anything; {example}")
    return validator


def _type_fault(data: Any, kind: Any) -> str:
    try:
        msgspec.json.decode(msgspec.json.encode(data), type=kind, dec_hook=_validate_model)
    except msgspec.ValidationError as error:
        return str(error)
    except (_Unsupported, TypeError) as error:
        raise ValueError(f"JSON cannot be checked against {kind!r} ({error}); give a JSON Schema instead") from None
    return ""


def _validate_model(kind: Any, data: Any) -> Any:
    if kind is object:
        return data
    if not hasattr(kind, "model_validate_json"):
        raise _Unsupported("it is not a JSON type, a dataclass, a TypedDict or a pydantic model")
    return kind.model_validate_json(msgspec.json.encode(data), strict=True)


def json_match(output: Any, expected: Any) -> Score:
    """Pass if the output has all that `expected` has. Its objects may have more keys, at any depth.

    Lists match in length and order. An expected `{}` matches only an empty object.
    """
    try:
        want = _decoded(expected)
    except _NotJson as problem:
        raise ValueError(f"the expected value {shown(expected)} is not JSON: {problem}; give a dict or list") from None
    if want is None:
        raise ValueError("json_match has no expected value; give a dict or list, or use exact to expect None")
    try:
        got = _decoded(output)
    except _NotJson as problem:
        return _unreadable(output, problem)
    differences = list(islice(_differences(got, want, "$"), _MOST_DIFFERENCES))
    return Score(False, "; ".join(differences)) if differences else Score(True, "has all that is expected")


def _differences(got: Any, want: Any, path: str) -> Iterator[str]:
    if isinstance(got, dict) and isinstance(want, dict) and want:
        for key, value in want.items():
            if key in got:
                yield from _differences(got[key], value, f"{path}.{key}")
            else:
                yield f"{path}.{key} is missing"
    elif isinstance(got, list) and isinstance(want, list):
        if len(got) != len(want):
            yield f"{path}: expected a list of {len(want)}, got one of {len(got)}"
        for index, pair in enumerate(zip(got, want, strict=False)):
            yield from _differences(*pair, f"{path}[{index}]")
    elif comparable(got) != comparable(want):
        yield f"{path}: expected {shown(want)}, got {shown(got)}"
