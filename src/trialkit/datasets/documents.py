"""Finding the list of records in a JSON or YAML document."""

from typing import Any

from trialkit.core.errors import UsageError, listing, suggestion
from trialkit.datasets.source import CaseSource


def keys_to_list(document: Any, source: CaseSource) -> list[str]:
    """The keys that lead from the top of the document to its records. A key that has a dot wins over a dotted path."""
    keys = []
    if source.key is not None:
        keys = [source.key] if isinstance(document, dict) and source.key in document else source.key.split(".")
    for key in keys:
        if not isinstance(document, dict):
            raise UsageError(f'{source.name}: key="{source.key}" looks for "{key}" in something that is not an object')
        if key not in document:
            raise UsageError(f'{source.name}: no key "{key}" among {listing(document)}.{suggestion(key, document)}')
        document = document[key]
    if isinstance(document, list):
        return keys
    what = f'key="{source.key}"' if keys else "the file"
    if not isinstance(document, dict):
        raise UsageError(f"{source.name}: {what} does not hold a list of records")
    lists = [key for key, value in document.items() if isinstance(value, list)]
    likely = next((key for key in lists if document[key] and isinstance(document[key][0], dict)), "".join(lists[:1]))
    pick = f'Name the key that holds them, as in tk.cases(..., key="{".".join([*keys, likely or "NAME"])}")'
    raise UsageError(
        f"{source.name}: {what} holds an object with the keys {listing(document)}, not a list of records. "
        f"{pick}, or put a single record in a list."
    )
