"""Finding the list of records inside a parsed JSON or YAML document."""

from typing import Any

from trialkit.datasets.source import CaseSource
from trialkit.errors import UsageError, did_you_mean, quote_names


def find_key_path(document: Any, source: CaseSource) -> list[str]:
    """Return the keys that lead from the top of a document to its list of records. Raises UsageError."""
    keys = _split_key(source.key, document)
    value = document
    for key in keys:
        if not isinstance(value, dict):
            raise UsageError(f'{source.name}: key="{source.key}" looks for "{key}" in something that is not an object')
        if key not in value:
            raise UsageError(f'{source.name}: no key "{key}" among {quote_names(value)}.{did_you_mean(key, value)}')
        value = value[key]
    if isinstance(value, list):
        return keys

    subject = f'key="{source.key}"' if keys else "the file"
    if not isinstance(value, dict):
        raise UsageError(f"{source.name}: {subject} does not hold a list of records")
    example = ".".join([*keys, _guess_records_key(value) or "NAME"])
    raise UsageError(
        f"{source.name}: {subject} holds an object with the keys {quote_names(value)}, not a list of records. "
        f'Name the key that holds them, as in tk.cases(..., key="{example}"), or put a single record in a list.'
    )


def _split_key(key: str | None, document: Any) -> list[str]:
    """Split a dotted path into keys, unless the document has a key with that very name."""
    if key is None:
        return []
    if isinstance(document, dict) and key in document:
        return [key]
    return key.split(".")


def _guess_records_key(document: dict[str, Any]) -> str | None:
    """Return the key of the first list of objects, or failing that, the key of the first list."""
    lists = {key: value for key, value in document.items() if isinstance(value, list)}
    for key, items in lists.items():
        if items and isinstance(items[0], dict):
            return key
    return next(iter(lists), None)
