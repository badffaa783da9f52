"""JSON Schemas for structured output (`schema=`) and for tool definitions (`tools=`)."""

import inspect
import re
from collections.abc import Callable
from typing import Any

import msgspec

from trialkit.errors import UsageError
from trialkit.values.json_data import Json, try_parse_json
from trialkit.values.json_schemas import BadSchema, describe_violation, make_validator
from trialkit.values.jsonable import canonical_json, to_jsonable
from trialkit.values.signatures import read_signature, resolve_annotation

_CODE_FENCE = re.compile(r"```(?:json)?(.*)```", re.DOTALL)
_DEFINITION_KEYWORDS = ("$defs", "definitions")
_KEYWORDS_WITH_NAMED_SCHEMAS = ("properties", *_DEFINITION_KEYWORDS)
_KEYWORDS_WITH_SCHEMAS = ("items", "prefixItems", "anyOf", "oneOf", "allOf")
_NOT_IN_STRICT_MODE = {"oneOf", "allOf", "not", "if", "prefixItems", "patternProperties", "uniqueItems", "default"}


class ReplySchema:
    """The type or the JSON Schema that a model's reply must match."""

    def __init__(self, expected: Any) -> None:
        self._expected = expected
        self._validator = None  # Only for a JSON Schema. msgspec validates a type.
        if isinstance(expected, dict):
            schema = to_jsonable(expected)
            try:
                self._validator = make_validator(schema)
            except BadSchema as error:
                raise UsageError(f"schema= is not a valid JSON Schema: {error}") from None
        else:
            schema = schema_of_type(expected)

        # Providers accept only an object at the top level.
        self._is_wrapped = not _is_object_schema(schema)
        if self._is_wrapped:
            schema = _wrap_in_object(schema)

        self.strict = True
        """Whether OpenAI's strict mode supports the schema."""
        self.for_request: Json = transform_schema(schema, self._prepare_subschema)
        """The schema in the form that providers accept."""

    def _prepare_subschema(self, schema: Json) -> Json:
        """Make explicit what providers require, and note if strict mode cannot be used."""
        if "properties" in schema and "additionalProperties" not in schema:
            schema = schema | {"additionalProperties": False}
        if "enum" in schema and all(isinstance(choice, str) for choice in schema["enum"]):
            schema = {"type": "string"} | schema
        if not _fits_strict_mode(schema):
            self.strict = False
        return schema

    def parse(self, text: str) -> Any:
        """Parse and validate a reply. Raises ValueError, which says what does not match."""
        text = text.strip()
        fenced = _CODE_FENCE.fullmatch(text)
        if fenced:
            text = fenced[1].strip()
        data = try_parse_json(text)
        if data is None and text != "null":
            raise ValueError("it is not JSON")
        if self._is_wrapped and isinstance(data, dict) and list(data) == ["value"]:
            data = data["value"]

        if self._validator is None:
            return msgspec.json.decode(msgspec.json.encode(data), type=self._expected, dec_hook=_decode_pydantic)
        try:
            violation = describe_violation(data, self._validator)
        except BadSchema as error:  # This is the user's mistake, and must not count against the model.
            raise UsageError(str(error)) from None
        if violation:
            raise ValueError(violation)
        return data


def transform_schema(schema: Any, transform: Callable[[Json], Json]) -> Any:
    """Return a copy of a JSON Schema, with `transform` applied to every subschema and then to the schema itself."""
    if isinstance(schema, list):
        return [transform_schema(item, transform) for item in schema]
    if not isinstance(schema, dict):
        return schema
    copy = dict(schema)
    for keyword in _KEYWORDS_WITH_NAMED_SCHEMAS:
        if keyword in schema:
            copy[keyword] = {name: transform_schema(inner, transform) for name, inner in schema[keyword].items()}
    for keyword in _KEYWORDS_WITH_SCHEMAS:
        if keyword in schema:
            copy[keyword] = transform_schema(schema[keyword], transform)
    return transform(copy)


def schema_of_type(annotation: Any) -> Json:
    """Return the JSON Schema of a pydantic model, a dataclass, a TypedDict, a Struct, or a type made of these."""
    definitions: Json = {}

    def schema_of_pydantic_model(model: Any) -> Json:
        if not hasattr(model, "model_json_schema"):
            raise NotImplementedError
        schema: Json = model.model_json_schema()
        definitions.update(schema.pop("$defs", {}))  # References are relative to the top of the whole schema.
        return schema

    try:
        schema = msgspec.json.schema(annotation, schema_hook=schema_of_pydantic_model)
    except TypeError:
        raise UsageError(f"{annotation!r} has no JSON Schema: give a dataclass, a pydantic model or a dict") from None
    definitions |= schema.pop("$defs", {})

    # msgspec makes the top level a reference, which providers reject. Inline the definition.
    reference = schema.pop("$ref", None)
    if reference:
        name = reference.rpartition("/")[2]
        schema |= definitions[name]
        is_recursive = f'"{reference}"' in canonical_json(definitions)
        if not is_recursive:
            del definitions[name]
    if definitions:
        schema["$defs"] = definitions
    return schema


def tool_definition(tool: Any) -> Json:
    """Return `name`, `description` and `parameters` for a function, or for a dict in any provider's style.

    One of a provider's built-in tools, such as `{"type": "web_search"}`, is returned as it is.
    """
    if callable(tool):
        description = inspect.getdoc(tool) or ""
        return {"name": tool.__name__, "description": description, "parameters": _schema_of_parameters(tool)}
    if not isinstance(tool, dict) or ("name" not in tool and "type" not in tool):
        raise UsageError(f'a tool is a function, or a dict with "name", "description" and "parameters", not {tool!r}')

    fields: Json = to_jsonable(tool)
    if fields.get("type", "function") != "function":
        return fields
    fields = dict(fields.get("function", fields))  # Chat Completions nests the definition.
    fields.pop("type", None)
    parameters = fields.pop("input_schema", {"type": "object", "properties": {}})  # Anthropic's name for them.
    return {"parameters": parameters} | fields


class FunctionArguments:
    """Converts the JSON arguments of a tool call to the types of a function's parameters."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._type = _struct_of_parameters(function)

    def convert(self, arguments: Json) -> dict[str, Any]:
        """Return the function's keyword arguments. Raises ValueError, which says what does not match."""
        for name in arguments:
            if name not in self._type.__struct_fields__:
                raise ValueError(f"there is no parameter `{name}`")
        encoded = msgspec.json.encode(arguments)
        converted = msgspec.json.decode(encoded, type=self._type, dec_hook=_decode_pydantic, strict=False)
        return {name: getattr(converted, name) for name in arguments}


def _schema_of_parameters(function: Callable[..., Any]) -> Json:
    schema = schema_of_type(_struct_of_parameters(function))
    schema.pop("title", None)
    return schema


def _struct_of_parameters(function: Callable[..., Any]) -> type[msgspec.Struct]:
    fields = []
    for name, parameter in read_signature(function).parameters.items():
        if parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
            continue
        # UNSET makes a field optional without putting its default value in the schema.
        default = msgspec.NODEFAULT if parameter.default is parameter.empty else msgspec.UNSET
        fields.append((name, _type_of_parameter(function, parameter), default))
    return msgspec.defstruct("Arguments", fields, kw_only=True)


def _type_of_parameter(function: Callable[..., Any], parameter: inspect.Parameter) -> Any:
    try:
        return resolve_annotation(parameter.annotation, function)
    except NameError as error:
        raise UsageError(
            f'the tool "{function.__name__}" cannot describe its parameter "{parameter.name}" to the model: {error}. '
            "Import that type at the top of the file, outside `if TYPE_CHECKING:`."
        ) from None


def _is_object_schema(schema: Json) -> bool:
    return schema.get("type") == "object" or "properties" in schema


def _wrap_in_object(schema: Json) -> Json:
    """Return the schema of an object whose one property, "value", matches `schema`."""
    definitions = {keyword: schema[keyword] for keyword in _DEFINITION_KEYWORDS if keyword in schema}
    value = {keyword: part for keyword, part in schema.items() if keyword not in definitions}
    return {"type": "object", "properties": {"value": value}, "required": ["value"]} | definitions


def _fits_strict_mode(schema: Json) -> bool:
    """Check one schema, without its subschemas, against the rules of OpenAI's strict mode."""
    if _is_object_schema(schema):
        optional = set(schema.get("properties", ())) - set(schema.get("required", ()))
        if optional or schema.get("additionalProperties") is not False:
            return False
    has_type = "type" in schema or "$ref" in schema or "anyOf" in schema
    return has_type and _NOT_IN_STRICT_MODE.isdisjoint(schema)


def _decode_pydantic(model: Any, data: Any) -> Any:
    return model.model_validate_json(msgspec.json.encode(data))
