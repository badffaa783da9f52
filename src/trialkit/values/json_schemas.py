"""Checks data against a JSON Schema, in one way for replies, recorded outputs and scorers."""

from functools import lru_cache
from itertools import islice
from typing import Any

import msgspec

from trialkit.values.jsonable import canonical_json
from trialkit.values.text import truncate

# jsonschema checks other formats only where further packages happen to be installed, and a score must not vary so.
_FORMATS = ("date", "email", "ipv4", "ipv6", "uuid")


class BadSchema(ValueError):
    pass


def make_validator(schema: Any) -> Any:
    """Raises BadSchema."""
    return _validator(canonical_json(schema))


@lru_cache(128)
def _validator(text: str) -> Any:
    from jsonschema import Draft202012Validator, FormatChecker, SchemaError
    from jsonschema.validators import validator_for
    from referencing import Registry

    schema = msgspec.json.decode(text)
    kind = validator_for(schema, Draft202012Validator) if isinstance(schema, dict) else Draft202012Validator
    try:
        kind.check_schema(schema)
    except SchemaError as error:
        raise BadSchema(f"{error.message} at {error.json_path}") from None
    # The default registry would fetch a remote $ref. An empty one cannot.
    return kind(schema, registry=Registry(), format_checker=FormatChecker(_FORMATS))


def describe_violation(data: Any, validator: Any) -> str:
    """Where and how plain data breaks the schema, or "" if it fits. Raises BadSchema."""
    from jsonschema.exceptions import best_match
    from referencing.exceptions import Unresolvable

    try:
        error = best_match(islice(validator.iter_errors(data), 100))
    except Unresolvable as missing:
        raise BadSchema(f'the schema\'s $ref "{missing.ref}" is not in it; put that part under $defs') from None
    if not error:
        return ""
    shown = truncate(canonical_json(error.instance), 120)
    return f"{error.json_path}: {error.message.replace(repr(error.instance), shown, 1)}"
