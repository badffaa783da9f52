"""Replaces each `$ref` in a config with the value that it points at, in the same file or another."""

from pathlib import Path
from typing import Any
from urllib.parse import unquote

from trialkit.promptfoo.context import LoadContext
from trialkit.promptfoo.documents.errors import DocumentError
from trialkit.promptfoo.documents.files import find_files, read_document
from trialkit.promptfoo.documents.sizes import MAX_NESTING, RepeatCounter
from trialkit.promptfoo.positions import ConfigDict, ConfigList, Position

# In a JSON Schema, `$ref` may point into the schema itself. It is then for the validator or the model to follow.
_SCHEMA_SECTIONS = ("#/$defs/", "#/definitions/")


class ReferenceResolver:
    """Resolves the references in one file."""

    def __init__(self, file: Path, data: Any, context: LoadContext) -> None:
        self.used_sections: set[str] = set()
        """The top-level keys that references point into."""
        self._context = context
        self._file = file
        self._documents = {file: data}
        self._repeats = RepeatCounter("references and aliases")
        self._copies: dict[int, tuple[Any, Any]] = {}
        """Each mapping or list with its copy, by id. What is used many times is copied once."""

    def resolve(self) -> Any:
        """Return a copy of the file's data that has no references."""
        data = self._documents[self._file]
        try:
            return self._copy(data, (), depth=0)
        except DocumentError as error:
            self._context.problems.add(error.position, str(error))
            return data

    def _copy(self, value: Any, open_references: tuple[str, ...], depth: int) -> Any:
        if not isinstance(value, ConfigDict | ConfigList):
            return value
        if depth > 2 * MAX_NESTING:  # Following a reference counts as a level too.
            raise DocumentError(value.position, "references nest this too deeply")
        if id(value) in self._copies:
            copy = self._copies[id(value)][1]
            self._repeats.add(copy, depth - len(open_references), value.position)
        else:
            copy = self._copy_items(value, open_references, depth)
            self._copies[id(value)] = (value, copy)
        return copy

    def _copy_items(self, value: ConfigDict | ConfigList, open_references: tuple[str, ...], depth: int) -> Any:
        if isinstance(value, ConfigList):
            items = ConfigList(value.position)
            for item, position in value.with_positions():
                items.add(self._copy(item, open_references, depth + 1), position)
            return items
        mapping = ConfigDict(value.position, value)
        for key, item in value.items():
            mapping[key] = self._copy(item, open_references, depth + 1)
        if isinstance(mapping.get("$ref"), str):
            return self._follow(mapping, open_references, depth)
        return mapping

    def _follow(self, mapping: ConfigDict, open_references: tuple[str, ...], depth: int) -> Any:
        reference = mapping["$ref"]
        position = mapping.position_of("$ref")
        try:
            target = self._look_up(reference, position)
        except LookupError:
            if not reference.startswith(_SCHEMA_SECTIONS):
                self._context.problems.add(position, f'"$ref" points at "{reference}", which does not exist')
            return mapping

        identity = f"{position.file} {reference}"
        if identity in open_references:
            raise DocumentError(position, f'"$ref" to "{reference}" leads back to itself')
        target = self._copy(target, (*open_references, identity), depth + 1)
        if isinstance(target, str):
            self._repeats.add(target, 0, position)
        del mapping["$ref"]
        if mapping and isinstance(target, ConfigDict):
            return target.merged_with(mapping)
        return target

    def _look_up(self, reference: str, position: Position) -> Any:
        """Raises LookupError."""
        if reference == "#":  # A schema that contains itself.
            return {"$ref": reference}
        path, _, pointer = reference.partition("#")
        file = position.file
        if path.startswith(("http://", "https://")):
            self._context.problems.unsupported(position, '"$ref" to a URL', "Download the file")
            return None
        if path:
            files = find_files(path, position, self._context, folder=file.parent)
            if not files:
                return None
            file = files[0]
        if file not in self._documents:
            self._documents[file] = read_document(file, position, self._context)

        keys = [unquote(key).replace("~1", "/").replace("~0", "~") for key in pointer.split("/")[1:]]
        if file == self._file:
            self.used_sections.update(keys[:1])
        target = self._documents[file]
        for key in keys:
            if isinstance(target, list) and key.isdecimal():
                target = target[int(key)]
            elif isinstance(target, dict):
                target = target[key]
            else:
                raise LookupError(key)
        return target
