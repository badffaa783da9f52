"""YAML, read so that nothing typed as text turns into something else."""

import re
import warnings
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError, YAMLWarning
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from trialkit.core.errors import UsageError
from trialkit.datasets.documents import keys_to_list
from trialkit.datasets.files import open_text
from trialkit.datasets.source import CaseSource, Rows

MAX_ALIASED_VALUES = 5_000_000
MAX_ALIASED_CHARACTERS = 1_000_000_000

_TAG = "tag:yaml.org,2002:"
_DECIMAL = re.compile(r"-?(0|[1-9][0-9]{0,999})(\.[0-9]+)?([eE][-+]?[0-9]{1,2})?")
_WORDS = {"true": True, "false": False}


def read_yaml(path: Path, source: CaseSource) -> Rows:
    with open_text(path, source) as file:
        documents = parse_yaml(file.read(), source.name)
    for node, data in documents:
        if len(documents) > 1 and isinstance(node, MappingNode) and source.key is None:
            yield _place(node, source.name), data
            continue
        items, records = list_in(node, data, source)
        for item, record in zip(items.value, records, strict=True):
            yield _place(item, source.name), record


def list_in(node: Any, data: Any, source: CaseSource) -> tuple[Any, list[Any]]:
    """The node that holds a document's records, and the records."""
    for key in keys_to_list(data, source):
        node, data = _entries(node, source.name)[key], data[key]
    return node, data


def parse_yaml(text: str, name: str) -> list[tuple[Any, Any]]:
    """The node and the data of each document that is not empty. No tag builds an object."""
    try:
        with warnings.catch_warnings(action="ignore", category=YAMLWarning):
            nodes = list(YAML(typ="safe", pure=True).compose_all(text))
        sizes: dict[int, tuple[int, int]] = {}
        totals = [_expanded_size(node, sizes) for node in nodes]
        if (
            sum(values for values, _ in totals) > len(sizes) + MAX_ALIASED_VALUES
            or sum(characters for _, characters in totals) > len(text) + MAX_ALIASED_CHARACTERS
        ):
            limits = f"{MAX_ALIASED_VALUES:,} values or {MAX_ALIASED_CHARACTERS:,} characters"
            raise UsageError(f"{name}: its aliases expand to more than {limits}. Share large data through a fixture.")
        return [(node, data) for node in nodes if (data := _data(node, name)) is not None]
    except YAMLError as error:
        raise _invalid(error, text, name) from None
    except RecursionError:
        raise UsageError(f"{name}: the YAML is nested too deeply, or an alias refers to what contains it") from None


def _invalid(error: YAMLError, text: str, name: str) -> UsageError:
    mark, context = getattr(error, "problem_mark", None), getattr(error, "context_mark", None)
    line = mark.line if mark else text.count("\n", 0, getattr(error, "position", 0))
    problem = getattr(error, "problem", None) or str(error).partition("\n")[0]
    since = f" (in what starts on line {context.line + 1})" if context and context.line != line else ""
    return UsageError(
        f"{name}:{line + 1}: not valid YAML: {problem}{since}. "
        'Indent with spaces, and put quotes around text that holds ": " or starts with a symbol.'
    )


def _expanded_size(node: Node, sizes: dict[int, tuple[int, int]]) -> tuple[int, int]:
    """The values and characters under a node once aliases are written out, counted without writing them out."""
    if id(node) not in sizes:
        if isinstance(node, ScalarNode):
            sizes[id(node)] = 1, len(node.value)
        else:
            children = node.value if isinstance(node, SequenceNode) else [part for pair in node.value for part in pair]
            parts = [_expanded_size(child, sizes) for child in children]
            sizes[id(node)] = 1 + sum(part[0] for part in parts), sum(part[1] for part in parts)
    return sizes[id(node)]


def _data(node: Node, name: str) -> Any:
    tag = str(node.tag)
    if not tag.startswith(_TAG) or tag.startswith(_TAG + "python/"):
        raise UsageError(f'{_place(node, name)}: "{tag}" is read as a YAML tag. If it is text, put it in quotes.')
    if isinstance(node, SequenceNode):
        return [_data(item, name) for item in node.value]
    if isinstance(node, MappingNode):
        return {key: _data(value, name) for key, value in _entries(node, name).items()}
    kind, text = tag.removeprefix(_TAG), node.value
    if kind in ("int", "float") and (number := _DECIMAL.fullmatch(text)):
        return float(text) if kind == "float" or number[2] or number[3] else int(text)
    # What is left of YAML's numbers and dates (007, 0x1F, 1_000, +4930123, 2024-01-31) stays as it was typed.
    return None if kind == "null" else _WORDS.get(text.lower(), text) if kind == "bool" else text


def _entries(node: Node, name: str) -> dict[str, Node]:
    """A mapping's keys as they were typed, with those that `<<` merges in."""
    merged: dict[str, Node] = {}
    own: dict[str, Node] = {}
    for key, value in node.value:
        if not isinstance(key, ScalarNode):
            raise UsageError(f"{_place(key, name)}: a key must be text. Put quotes around a value such as {{{{x}}}}.")
        if key.value in own:
            raise UsageError(f'{_place(key, name)}: the key "{key.value}" is repeated. Is a "- " missing above it?')
        if str(key.tag) != _TAG + "merge":
            own[key.value] = value
            continue
        for other in value.value if isinstance(value, SequenceNode) else [value]:
            if not isinstance(other, MappingNode):
                raise UsageError(f"{_place(key, name)}: << merges only mappings")
            merged = _entries(other, name) | merged
    return merged | own


def _place(node: Node, name: str) -> str:
    return f"{name}:{node.start_mark.line + 1}"
