"""A type or a JSON Schema that a reply must fit, and a function as a tool."""

import inspect
import re
from collections.abc import Callable
from typing import Any, get_type_hints

import msgspec

from trialkit.errors import UsageError
from trialkit.models.wires.shapes import Json, loads
from trialkit.values.json_schemas import BadSchema, describe_violation, make_validator
from trialkit.values.jsonable import canonical_json, to_jsonable

_FENCED = re.compile(r"```(?:json)?(.*)```", re.DOTALL)
_MAPS = ("properties", "$defs", "definitions")
_INNER = ("items", "prefixItems", "anyOf", "oneOf", "allOf")
_NOT_STRICT = {"oneOf", "allOf", "not", "if", "prefixItems", "patternProperties", "uniqueItems", "default"}


def each_schema(schema: Any, change: Callable[[Json], Json]) -> Any:
    """A copy of a JSON Schema, with `change` applied to it and to each one inside it."""
    if isinstance(schema, list):
        return [each_schema(item, change) for item in schema]
    if not isinstance(schema, dict):
        return schema
    maps = {key: {n: each_schema(s, change) for n, s in schema[key].items()} for key in _MAPS if key in schema}
    return change(schema | maps | {key: each_schema(schema[key], change) for key in _INNER if key in schema})


class Shape:
    """`sent` is the schema as providers take it: an object at the top, and closed."""

    def __init__(self, wanted: Any) -> None:
        self._wanted = wanted
        schema = to_jsonable(wanted) if isinstance(wanted, dict) else json_schema(wanted)
        try:
            self._validator = make_validator(schema) if isinstance(wanted, dict) else None
        except BadSchema as error:
            raise UsageError(f"schema= is not a valid JSON Schema: {error}") from None
        self._wrapped = schema.get("type") != "object" and "properties" not in schema
        if self._wrapped:
            definitions = {key: schema[key] for key in ("$defs", "definitions") if key in schema}
            value = {key: part for key, part in schema.items() if key not in definitions}
            schema = {"type": "object", "properties": {"value": value}, "required": ["value"]} | definitions
        self.strict = True
        self.sent: Json = each_schema(schema, self._closed)

    def _closed(self, schema: Json) -> Json:
        if "properties" in schema:
            schema = schema | {"additionalProperties": schema.get("additionalProperties", False)}
        if schema.get("type") == "object" or "properties" in schema:
            optional = set(schema.get("properties", ())) - set(schema.get("required", ()))
            self.strict &= not optional and schema.get("additionalProperties") is False
        if "enum" in schema and all(isinstance(choice, str) for choice in schema["enum"]):
            schema = {"type": "string"} | schema
        self.strict &= bool(schema.keys() & {"type", "$ref", "anyOf"}) and not schema.keys() & _NOT_STRICT
        return schema

    def parse(self, text: str) -> Any:
        """Raises ValueError, saying what does not fit."""
        text = text.strip()
        text = fenced[1].strip() if (fenced := _FENCED.fullmatch(text)) else text
        if (data := loads(text)) is None and text != "null":
            raise ValueError("it is not JSON")
        if self._wrapped and isinstance(data, dict) and list(data) == ["value"]:
            data = data["value"]
        if self._validator is None:
            return msgspec.json.decode(msgspec.json.encode(data), type=self._wanted, dec_hook=_from_pydantic)
        try:
            problem = describe_violation(data, self._validator)
        except BadSchema as error:  # Not the model's mistake.
            raise UsageError(str(error)) from None
        if problem:
            raise ValueError(problem)
        return data


def _from_pydantic(kind: Any, data: Any) -> Any:
    return kind.model_validate_json(msgspec.json.encode(data))


def json_schema(kind: Any) -> Json:
    """The schema of a pydantic model, a dataclass, a TypedDict, a Struct, or a type made of these."""
    definitions: Json = {}

    def of_pydantic(model: Any) -> Json:
        if not hasattr(model, "model_json_schema"):
            raise NotImplementedError
        schema: Json = model.model_json_schema()
        definitions.update(schema.pop("$defs", {}))
        return schema

    try:
        schema = msgspec.json.schema(kind, schema_hook=of_pydantic)
    except TypeError:
        raise UsageError(f"{kind!r} has no JSON Schema: give a dataclass, a pydantic model or a dict") from None
    definitions |= schema.pop("$defs", {})
    if reference := schema.pop("$ref", None):
        name = reference.rpartition("/")[2]
        schema |= definitions[name]
        if f'"{reference}"' not in canonical_json(definitions):
            del definitions[name]
    return schema | ({"$defs": definitions} if definitions else {})


def tool_of(tool: Any) -> Json:
    """`name`, `description` and `parameters`, from a function or from a dict in any provider's style."""
    if callable(tool):
        return {"name": tool.__name__, "description": inspect.getdoc(tool) or "", "parameters": _parameters(tool)}
    if not isinstance(tool, dict) or not tool.keys() & {"name", "type"}:
        raise UsageError(f'a tool is a function, or a dict with "name", "description" and "parameters", not {tool!r}')
    given: Json = to_jsonable(tool)
    if given.get("type", "function") != "function":
        return given
    given = {name: value for name, value in given.get("function", given).items() if name != "type"}
    return {"parameters": given.pop("input_schema", {"type": "object", "properties": {}})} | given


def _parameters(function: Callable[..., Any]) -> Json:
    hints = get_type_hints(function, include_extras=True)
    fields = [
        (name, hints.get(name, Any), msgspec.NODEFAULT if parameter.default is parameter.empty else msgspec.UNSET)
        for name, parameter in inspect.signature(function).parameters.items()
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    ]
    schema = json_schema(msgspec.defstruct("Arguments", fields, kw_only=True))
    return {name: value for name, value in schema.items() if name != "title"}
