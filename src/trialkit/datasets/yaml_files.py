"""Reading YAML files, in such a way that nothing which was typed as text turns into another type.

ruamel.yaml only parses the text into nodes. This module converts the nodes to data itself, so no tag can ever construct
a Python object.
"""

import re
import warnings
from pathlib import Path
from typing import Any, NamedTuple

from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError, YAMLWarning
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode

from trialkit.datasets.documents import find_key_path
from trialkit.datasets.files import open_text
from trialkit.datasets.source import CaseSource, LocatedRows
from trialkit.errors import UsageError

# Nested aliases can make a small file expand exponentially, so what they add is limited.
MAX_ALIASED_VALUES = 5_000_000
MAX_ALIASED_CHARACTERS = 1_000_000_000

_STANDARD_TAG_PREFIX = "tag:yaml.org,2002:"
_DECIMAL_NUMBER = re.compile(r"-?(0|[1-9][0-9]{0,999})(?P<fraction>\.[0-9]+)?(?P<exponent>[eE][-+]?[0-9]{1,2})?")
_BOOLEANS = {"true": True, "false": False}


class ParsedYaml(NamedTuple):
    """A YAML document, or a part of one, both as a node that knows its position in the text and as plain data."""

    node: Any
    data: Any


class _ExpandedSize(NamedTuple):
    """How large a node would be if its aliases were written out."""

    values: int
    characters: int


def read_yaml(path: Path, source: CaseSource) -> LocatedRows:
    """Yield the items of each document's list of records. Of several documents, one that is a mapping is one row."""
    with open_text(path, source) as file:
        documents = parse_yaml(file.read(), source.name)
    for document in documents:
        if len(documents) > 1 and isinstance(document.node, MappingNode) and source.key is None:
            yield _locate(document.node, source.name), document.data
            continue
        records = find_record_list(document, source)
        for node, row in zip(records.node.value, records.data, strict=True):
            yield _locate(node, source.name), row


def find_record_list(document: ParsedYaml, source: CaseSource) -> ParsedYaml:
    """Return the list in a document that holds its records. Raises UsageError."""
    node, data = document
    for key in find_key_path(data, source):
        node = _collect_entries(node, source.name)[key]
        data = data[key]
    return ParsedYaml(node, data)


def parse_yaml(text: str, name: str) -> list[ParsedYaml]:
    """Return each document that is not empty. Raises UsageError."""
    try:
        with warnings.catch_warnings(action="ignore", category=YAMLWarning):
            nodes = list(YAML(typ="safe", pure=True).compose_all(text))
        _check_alias_expansion(nodes, text, name)
        documents = [ParsedYaml(node, _convert_node(node, name)) for node in nodes]
    except YAMLError as error:
        raise UsageError(_describe_syntax_error(error, text, name)) from None
    except RecursionError:
        raise UsageError(f"{name}: the YAML is nested too deeply, or an alias refers to what contains it") from None
    return [document for document in documents if document.data is not None]


def _describe_syntax_error(error: YAMLError, text: str, name: str) -> str:
    # The parser's errors have marks, whose lines count from 0. An error about an invalid character has only an offset.
    problem_mark = getattr(error, "problem_mark", None)
    context_mark = getattr(error, "context_mark", None)
    offset = getattr(error, "position", 0)
    line = problem_mark.line if problem_mark else text.count("\n", 0, offset)

    problem = getattr(error, "problem", None) or str(error).partition("\n")[0]
    if context_mark and context_mark.line != line:
        problem += f" (in what starts on line {context_mark.line + 1})"
    return (
        f"{name}:{line + 1}: not valid YAML: {problem}. "
        'Indent with spaces, and put quotes around text that holds ": " or starts with a symbol.'
    )


def _check_alias_expansion(nodes: list[Node], text: str, name: str) -> None:
    sizes_by_node: dict[int, _ExpandedSize] = {}
    total = _measure_nodes(nodes, sizes_by_node)
    added_values = total.values - len(sizes_by_node)
    added_characters = total.characters - len(text)
    if added_values > MAX_ALIASED_VALUES or added_characters > MAX_ALIASED_CHARACTERS:
        limits = f"{MAX_ALIASED_VALUES:,} values or {MAX_ALIASED_CHARACTERS:,} characters"
        raise UsageError(f"{name}: its aliases expand to more than {limits}. Share large data through a fixture.")


def _measure_nodes(nodes: list[Node], sizes_by_node: dict[int, _ExpandedSize]) -> _ExpandedSize:
    """Return the total expanded size of some nodes, without expanding them.

    An alias is the very same object as its anchor, so `sizes_by_node` lets each node be measured only once.
    """
    values = 0
    characters = 0
    for node in nodes:
        if id(node) not in sizes_by_node:
            if isinstance(node, ScalarNode):
                sizes_by_node[id(node)] = _ExpandedSize(1, len(node.value))
            else:
                children = _measure_nodes(_list_children(node), sizes_by_node)
                sizes_by_node[id(node)] = _ExpandedSize(1 + children.values, children.characters)
        values += sizes_by_node[id(node)].values
        characters += sizes_by_node[id(node)].characters
    return _ExpandedSize(values, characters)


def _list_children(node: Node) -> list[Node]:
    """Return the items of a sequence, or the keys and values of a mapping."""
    if isinstance(node, SequenceNode):
        return list(node.value)
    children = []
    for key, value in node.value:
        children += [key, value]
    return children


def _convert_node(node: Node, name: str) -> Any:
    tag = str(node.tag)
    tag_name = tag.removeprefix(_STANDARD_TAG_PREFIX)
    if not tag.startswith(_STANDARD_TAG_PREFIX) or tag_name.startswith("python/"):
        raise UsageError(f'{_locate(node, name)}: "{tag}" is read as a YAML tag. If it is text, put it in quotes.')
    if isinstance(node, SequenceNode):
        return [_convert_node(item, name) for item in node.value]
    if isinstance(node, MappingNode):
        return {key: _convert_node(value, name) for key, value in _collect_entries(node, name).items()}
    return _convert_scalar(node.value, tag_name)


def _convert_scalar(text: str, tag_name: str) -> Any:
    """Convert null, true, false and ordinary decimal numbers.

    YAML's other numbers and its dates, such as 007, 0x1F, 1_000, +4930123 and 2024-01-31, stay as they were typed.
    """
    if tag_name == "null":
        return None
    if tag_name == "bool":
        return _BOOLEANS.get(text.lower(), text)
    if tag_name not in ("int", "float"):
        return text
    number = _DECIMAL_NUMBER.fullmatch(text)
    if number is None:
        return text
    if tag_name == "float" or number["fraction"] or number["exponent"]:
        return float(text)
    return int(text)


def _collect_entries(node: Node, name: str) -> dict[str, Node]:
    """Return a mapping's values by their keys as typed, including those that a `<<` key merges in.

    As YAML specifies, the mapping's own keys override merged ones, and an earlier merge overrides a later one.
    """
    merged_entries: dict[str, Node] = {}
    own_entries: dict[str, Node] = {}
    for key, value in node.value:
        if not isinstance(key, ScalarNode):
            raise UsageError(f"{_locate(key, name)}: a key must be text. Put quotes around a value such as {{{{x}}}}.")
        if key.value in own_entries:
            raise UsageError(f'{_locate(key, name)}: the key "{key.value}" is repeated. Is a "- " missing above it?')
        if str(key.tag) != _STANDARD_TAG_PREFIX + "merge":
            own_entries[key.value] = value
            continue
        mappings = value.value if isinstance(value, SequenceNode) else [value]
        for mapping in mappings:
            if not isinstance(mapping, MappingNode):
                raise UsageError(f"{_locate(key, name)}: << merges only mappings")
            merged_entries = _collect_entries(mapping, name) | merged_entries
    return merged_entries | own_entries


def _locate(node: Node, name: str) -> str:
    return f"{name}:{node.start_mark.line + 1}"
