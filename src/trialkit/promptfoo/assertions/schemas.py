"""`is-json` and `contains-json`. A schema is read as Ajv reads it: draft 7, with `nullable` and string formats."""

from collections.abc import Iterator
from datetime import date
from functools import cache, lru_cache
from ipaddress import IPv4Address, IPv6Address
from typing import Any

from trialkit.errors import did_you_mean
from trialkit.promptfoo.assertions.check import CannotCheck, Check
from trialkit.promptfoo.assertions.json_text import find_json_objects, parse_yaml
from trialkit.promptfoo.assertions.patterns import compile_pattern, matches
from trialkit.promptfoo.assertions.results import Result
from trialkit.promptfoo.js_values import is_truthy, parse_json, stringify
from trialkit.scorers.reading import quote
from trialkit.values.json_schemas import BadSchema, describe_violation

_DATE = r"\d{4}-\d\d-\d\d"
_TIME = r"([01]\d|2[0-3]):[0-5]\d:([0-5]\d|60)(\.\d+)?([zZ]|[+-]([01]\d|2[0-3])(:?[0-5]\d)?)"
_LABEL = r"[a-zA-Z\d]([a-zA-Z\d-]{0,61}[a-zA-Z\d])?"
_MAILBOX_WORD = r"[\w!#$%&'*+/=?^`{|}~-]+"
_FORMAT_PATTERNS = {
    "date": _DATE,
    "time": _TIME,
    "date-time": rf"{_DATE}[tT\s]{_TIME}",
    "email": rf"{_MAILBOX_WORD}(\.{_MAILBOX_WORD})*@{_LABEL}(\.{_LABEL})+",
    "hostname": rf"{_LABEL}(\.{_LABEL})*\.?",
    "uri": r"[a-zA-Z][a-zA-Z\d+.-]*:([\w.~!$&'()*+,;=:@/?#\[\]-]|%[\da-fA-F]{2})+",
    "uuid": r"(urn:uuid:)?[\da-fA-F]{8}(-[\da-fA-F]{4}){3}-[\da-fA-F]{12}",
    "ipv4": r"[\d.]+",
    "ipv6": r"[\da-fA-F:.]+",
}
_KEYWORDS_BEYOND_DRAFT_7 = {"$defs", "nullable", "deprecated", "writeOnly", "propertyOrdering", "property_ordering"}


def read_schema(value: Any) -> Any:
    """Return a validator for a schema, which may be written as YAML or JSON text. Return None if there is none."""
    if not is_truthy(value):
        return None
    return _make_validator(value if isinstance(value, str) else stringify(value))


def is_json(check: Check) -> Result:
    expectation = "be JSON that fits the schema" if check.value else "be JSON"
    try:
        data = parse_json(check.text)
    except ValueError:
        return check.expect(False, expectation)
    violation = find_violation(data, check.value)
    return check.expect(not violation, expectation, violation)


def contains_json(check: Check) -> Result:
    expectation = "contain a JSON object that fits the schema" if check.value else "contain a JSON object"
    violation = ""
    for data in find_json_objects(check.text):
        violation = find_violation(data, check.value)
        if not violation:
            return check.expect(True, expectation)
    return check.expect(False, expectation, violation)


def find_violation(data: Any, validator: Any) -> str:
    if validator is None:
        return ""
    try:
        violation = describe_violation(data, validator)
    except BadSchema as error:
        raise CannotCheck(str(error)) from None
    return f"at {violation}" if violation else ""


@lru_cache(256)
def _make_validator(text: str) -> Any:
    from jsonschema import Draft7Validator, FormatChecker, SchemaError
    from referencing import Registry

    schema = parse_yaml(text)
    if not isinstance(schema, dict):
        raise ValueError(f"the value must be a JSON schema, not {quote(schema)}")
    # Left in place, this would make jsonschema switch to its own validator.
    dialect = schema.pop("$schema", "draft-07")
    if "draft-07" not in str(dialect):
        raise ValueError(f'the schema must be of draft 7, not {quote(dialect)}. Remove its "$schema"')
    try:
        Draft7Validator.check_schema(schema, format_checker=FormatChecker([]))
    except SchemaError as error:
        raise ValueError(f"the schema is not valid at {error.json_path}: {error.message}") from None
    _check_keywords(schema)
    return _validator_class()(schema, registry=Registry())  # An empty registry cannot fetch a remote $ref.


def _check_keywords(schema: Any) -> None:
    """Refuse what the validator would skip, since a misspelt keyword would let every output pass."""
    from jsonschema import Draft7Validator
    from referencing.jsonschema import DRAFT7

    if not isinstance(schema, dict):
        return
    known = {*Draft7Validator.META_SCHEMA["properties"], *_KEYWORDS_BEYOND_DRAFT_7}
    for keyword in schema:
        if keyword not in known:
            raise ValueError(f'the schema has the unknown keyword "{keyword}".{did_you_mean(keyword, known)}')
    if "format" in schema and schema["format"] not in _FORMAT_PATTERNS:
        raise ValueError(f"the schema's format {quote(schema['format'])} is not supported. Use a pattern")
    if "pattern" in schema:
        compile_pattern(schema["pattern"], "u")
    for inner in [*DRAFT7.subresources_of(schema), *schema.get("$defs", {}).values()]:
        _check_keywords(inner)


@cache
def _validator_class() -> Any:
    from jsonschema import Draft7Validator, ValidationError, validators

    def check_type(validator: Any, types: Any, instance: Any, schema: Any) -> Iterator[ValidationError]:
        if instance is not None or not schema.get("nullable"):
            yield from Draft7Validator.VALIDATORS["type"](validator, types, instance, schema)

    def check_pattern(validator: Any, pattern: str, instance: Any, schema: Any) -> Iterator[ValidationError]:
        if isinstance(instance, str) and not matches(pattern, instance, "u"):
            yield ValidationError(f"{instance!r} does not match /{pattern}/")

    def check_format(validator: Any, name: str, instance: Any, schema: Any) -> Iterator[ValidationError]:
        if isinstance(instance, str) and not _has_format(instance, name):
            yield ValidationError(f"{instance!r} is not a valid {name}")

    # A new class, unlike an extended one, also applies the keywords that stand beside a $ref.
    keywords = {**Draft7Validator.VALIDATORS, "type": check_type, "pattern": check_pattern, "format": check_format}
    return validators.create(Draft7Validator.META_SCHEMA, keywords, type_checker=Draft7Validator.TYPE_CHECKER)


def _has_format(text: str, name: str) -> bool:
    if not matches(f"^(?:{_FORMAT_PATTERNS[name]})$", text):
        return False
    try:
        if name in ("date", "date-time"):
            date.fromisoformat(text[:10])
        elif name == "ipv4":
            IPv4Address(text)
        elif name == "ipv6":
            IPv6Address(text)
    except ValueError:
        return False
    return True
