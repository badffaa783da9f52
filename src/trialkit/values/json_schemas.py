"""Validates data against a JSON Schema. Model replies, recorded outputs and scorers all use it."""

from functools import lru_cache
from itertools import islice
from typing import Any

import msgspec

from trialkit.values.jsonable import canonical_json
from trialkit.values.text import truncate

# jsonschema checks other formats only if optional packages are installed, and a score must not depend on that.
_CHECKED_FORMATS = ("date", "email", "ipv4", "ipv6", "uuid")


class BadSchema(ValueError):
    """The schema itself is invalid."""


def make_validator(schema: Any) -> Any:
    """Return a jsonschema validator for the schema, or raise BadSchema."""
    return _make_cached_validator(canonical_json(schema))


@lru_cache(128)
def _make_cached_validator(text: str) -> Any:
    from jsonschema import Draft202012Validator, FormatChecker, SchemaError
    from jsonschema.validators import validator_for
    from referencing import Registry

    schema = msgspec.json.decode(text)
    validator_class: Any = Draft202012Validator
    if isinstance(schema, dict):
        validator_class = validator_for(schema, default=Draft202012Validator)
    try:
        validator_class.check_schema(schema)
    except SchemaError as error:
        raise BadSchema(f"{error.message} at {error.json_path}") from None
    # The default registry would fetch a remote $ref. An empty one cannot.
    return validator_class(schema, registry=Registry(), format_checker=FormatChecker(_CHECKED_FORMATS))


def describe_violation(data: Any, validator: Any) -> str:
    """Say where and how JSON data violates the schema, or return "" if it fits. Raises BadSchema."""
    from jsonschema.exceptions import best_match
    from referencing.exceptions import Unresolvable

    try:
        error = best_match(islice(validator.iter_errors(data), 100))
    except Unresolvable as missing:
        raise BadSchema(f'the schema\'s $ref "{missing.ref}" is not in it; put that part under $defs') from None
    if not error:
        return ""
    # jsonschema quotes the whole value, in Python's syntax. Show a short piece of JSON instead.
    short_value = truncate(canonical_json(error.instance), 120)
    message = error.message.replace(repr(error.instance), short_value, 1)
    return f"{error.json_path}: {message}"
