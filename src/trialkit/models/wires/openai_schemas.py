"""Fit a reply's JSON Schema to OpenAI's strict mode."""

from trialkit.models.schemas import transform_schema
from trialkit.values.json_data import Json


def isolate_references(schema: Json) -> Json:
    """Return a schema in which no `$ref` has a keyword beside it, which OpenAI's strict mode refuses.

    Such a reference becomes a union of one. Unlike copying its definition in, that also works for a recursive type.
    """

    def isolate(subschema: Json) -> Json:
        others = {keyword: value for keyword, value in subschema.items() if keyword != "$ref"}
        if "$ref" not in subschema or not others:
            return subschema
        others.pop("type", None)  # The definition has its own.
        return others | {"anyOf": [{"$ref": subschema["$ref"]}]}

    isolated: Json = transform_schema(schema, isolate)
    return isolated
