"""Fit a reply's JSON Schema to the subset that Anthropic's API and Bedrock can enforce.

What is left out is described to the model in words. The reply is still validated against the whole schema.
"""

import re

from msgspec.structs import replace

from trialkit.models.schemas import transform_schema
from trialkit.models.wires.wire_format import Prompt
from trialkit.records.chat_messages import ChatMessage
from trialkit.values.json_data import Json
from trialkit.values.jsonable import canonical_json, to_text

_UNSUPPORTED_CONSTRAINTS = {
    "minimum",
    "maximum",
    "exclusiveMinimum",
    "exclusiveMaximum",
    "multipleOf",
    "minLength",
    "maxLength",
    "minItems",
    "maxItems",
    "uniqueItems",
    "contains",
    "minProperties",
    "maxProperties",
    "propertyNames",
    "dependentRequired",
    "contentEncoding",
    "not",
    "if",
    "then",
    "else",
}
_SUPPORTED_FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "uri", "ipv4", "ipv6", "uuid")
_TYPE_KEYWORDS = {"type", "$ref", "anyOf", "oneOf", "allOf", "enum", "const"}
_REFERENCE = re.compile(r'"\$ref":\s*"#(?:/(?:\$defs|definitions)/)?([^"]*)"')


def fit_schema(prompt: Prompt) -> Prompt:
    """Return the prompt with a schema that can be enforced or, if there is none, with the schema as an instruction."""
    if not prompt.schema:
        return prompt
    if _can_be_enforced(prompt.schema):
        return replace(prompt, schema=transform_schema(prompt.schema, _simplify))
    instruction: ChatMessage = {
        "role": "system",
        "content": f"Reply with only a JSON value that matches this JSON Schema:\n{to_text(prompt.schema)}",
    }
    return replace(prompt, messages=[*prompt.messages, instruction], schema=None)


def _can_be_enforced(schema: Json) -> bool:
    subschemas = []

    def collect(subschema: Json) -> Json:
        subschemas.append(subschema)
        return subschema

    transform_schema(schema, collect)
    return all(_has_fixed_shape(subschema) for subschema in subschemas) and not _is_recursive(schema)


def _has_fixed_shape(schema: Json) -> bool:
    """A dict with any keys has none. Forbidding unknown keys, as the API asks, would allow only an empty dict."""
    types = schema.get("type")
    is_object = types == "object" or (isinstance(types, list) and "object" in types)
    if is_object and schema.get("additionalProperties") is not False:
        return False
    if "prefixItems" in schema or "patternProperties" in schema:
        return False
    return not _TYPE_KEYWORDS.isdisjoint(schema)


def _is_recursive(schema: Json) -> bool:
    definitions = schema.get("$defs", {}) | schema.get("definitions", {})
    references = {name: set(_REFERENCE.findall(canonical_json(inner))) for name, inner in definitions.items()}
    if "" in _REFERENCE.findall(canonical_json(schema)):  # A reference to the whole schema.
        return True

    # Keep removing the definitions that refer to no remaining one. Only a cycle cannot be removed in this way.
    while references:
        removable = [name for name, targets in references.items() if targets.isdisjoint(references)]
        if not removable:
            return True
        for name in removable:
            del references[name]
    return False


def _simplify(schema: Json) -> Json:
    supported: Json = {}
    constraints: Json = {}
    for keyword, value in schema.items():
        if keyword in _UNSUPPORTED_CONSTRAINTS or (keyword == "format" and value not in _SUPPORTED_FORMATS):
            constraints[keyword] = value
        elif keyword == "oneOf":
            supported["anyOf"] = value
        elif keyword != "discriminator":  # Each member of the union already fixes the value of its tag.
            supported[keyword] = value
    if constraints:
        supported["description"] = f"{schema.get('description', '')} {to_text(constraints)}".strip()
    return supported
