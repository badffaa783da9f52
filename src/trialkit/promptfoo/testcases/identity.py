"""Gives tests their case ids and fields. The importer of promptfoo's results uses this too, so the two always agree."""

import re
from contextlib import suppress
from typing import Any

from trialkit.promptfoo.js_values import parse_json, stringify
from trialkit.values.json_data import Json
from trialkit.values.jsonable import digest, to_text

_REDACTED_NAME = re.compile(
    r"passw(or)?d|pwd|passphrase|secrets?|credentials|auth(orization)?|bearer|cookie|sig(nature)?|session(id)?"
    r"|(api|secret|private)key|(api|client)secret|(access|refresh|id|bearer|auth|session|csrf)?token"
)


class CaseNamer:
    """Names the tests of one config, in their order."""

    def __init__(self) -> None:
        self._definitions_by_id: dict[str, dict[str, int]] = {}

    def choose_id(self, test: Json) -> str:
        """Tests that have the same id but differ otherwise get the suffixes -2, -3 and so on."""
        variables = _drop_private_keys(test.get("vars") or {})
        # A test with no id gets the one that a trialkit eval would give to a case with the same fields.
        explicit_id = variables.get("id", (test.get("metadata") or {}).get("id"))
        case_id = digest(variables) if explicit_id in (None, "") else to_text(explicit_id).strip()

        definition = digest([variables, test.get("description"), test.get("assert")])
        numbers = self._definitions_by_id.setdefault(case_id, {})
        number = numbers.setdefault(definition, len(numbers) + 1)
        return case_id if number == 1 else f"{case_id}-{number}"


def list_fields(test: Json) -> Json:
    """Return a test's description, metadata and variables as the fields of a case."""
    fields = {}
    if test.get("description"):
        fields["description"] = test["description"]
    return fields | _drop_private_keys(test.get("metadata") or {}) | _drop_private_keys(test.get("vars") or {})


def as_exported(value: Any) -> Any:
    """Return variables as promptfoo's results hold them: text that is JSON is made compact, and secrets are hidden."""
    if isinstance(value, list):
        return [as_exported(item) for item in value]
    if isinstance(value, dict):
        return {key: "[REDACTED]" if _is_redacted(key) else as_exported(item) for key, item in value.items()}
    if isinstance(value, str) and value.lstrip().startswith(("{", "[", '"')):
        with suppress(ValueError):
            return stringify(as_exported(parse_json(value)))
    return value


def _is_redacted(name: str) -> bool:
    return _REDACTED_NAME.fullmatch(re.sub(r"[-_\s]", "", name.lower())) is not None


def _drop_private_keys(values: Json) -> Json:
    return {name: value for name, value in values.items() if not name.startswith("_")}
