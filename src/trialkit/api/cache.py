"""The upkeep of the cache."""

import shutil
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from trialkit.errors import UsageError, quote_names
from trialkit.models.cache.disk_cache import DiskCache, Shelved, Stored, entry_name, folder_name
from trialkit.models.cache.run_cache import cache_folder, enforce_caps
from trialkit.models.files import FOLDER
from trialkit.project.config import file_settings, find_config, resolve_settings
from trialkit.values.jsonable import to_text
from trialkit.values.text import truncate

Row = dict[str, Any]


class ProjectCache:
    """Like all reading, it runs none of the user's code."""

    def __init__(self, config: str | None = None, project: str | None = None) -> None:
        found = find_config(config)
        self._settings = resolve_settings(file_settings(found, project, plugins=False), {}, found.root)
        self._shelf = DiskCache(cache_folder(self._settings.cache_dir, found.store))
        self._files = found.store / FOLDER

    def namespaces(self) -> list[Row]:
        sizes = {name: [entry.size for entry in self._shelf.entries(name)] for name in self._shelf.namespaces()}
        return [{"namespace": name, "entries": len(each), "bytes": sum(each)} for name, each in sizes.items() if each]

    def entries(self, namespace: str) -> list[Row]:
        return [self._row(entry) for entry in self._matching(namespace, "")]

    def files(self) -> list[Row]:
        made = sorted(self._files.glob("*/ready/*"))
        return [{"name": path.parent.parent.name, "bytes": _size(path), "path": str(path)} for path in made]

    def show(self, key: str, namespace: str | None = None) -> list[Row]:
        """The entries whose names start so, each with its raw key and its value."""
        found = [(entry, self._shelf.read(entry.path)) for entry in self._matching(namespace, key)]
        return [self._row(e) | ({"raw_key": s.key, "value": s.value} if s else {}) for e, s in found]

    def clear(self, namespace: str | None = None, key: str = "") -> int:
        doomed = self._matching(namespace, key)
        for entry in doomed:
            entry.path.unlink(missing_ok=True)
        return len(doomed)

    def clear_files(self, name: str | None = None) -> int:
        homes = [home for home in self._files.glob("*/") if name is None or home.name in (name, folder_name(name))]
        if name and not homes:
            raise UsageError(f'there is no cached file "{name}". `trialkit cache list --files` lists them.')
        for home in filter(Path.is_dir, homes):
            shutil.rmtree(home)
        return len(homes)

    def repair(self) -> tuple[list[Path], int]:
        """Remove what is damaged or half written, then apply the caps. Gives the former, and how many were over."""
        damaged = [entry.path for entry in self._matching(None, "") if not self._shelf.read(entry.path)]
        damaged += [path for name in self._shelf.namespaces() for path in self._shelf.leftovers(name)]
        for path in damaged:
            path.unlink(missing_ok=True)
        return damaged, enforce_caps(self._shelf, self._settings.cache_caps)

    def _matching(self, namespace: str | None, key: str) -> list[Shelved]:
        known = self._shelf.namespaces()
        names = [name for name in known if namespace is None or name in (namespace, folder_name(namespace))]
        if namespace is not None and not names:
            raise UsageError(
                f'the cache in {self._shelf.root} has no namespace "{namespace}": it has {quote_names(known)}'
            )
        found = [entry for name in names for entry in self._shelf.entries(name) if entry.path.name.startswith(key)]
        if key and not found:
            raise UsageError(f'no entry\'s key starts with "{key}". `trialkit cache list NAMESPACE` lists them.')
        return sorted(found, key=lambda entry: str(entry.path))

    def _row(self, entry: Shelved) -> Row:
        stored = self._shelf.read(entry.path)
        return {
            "namespace": entry.slot.namespace,
            "key": entry_name(entry.slot),
            "bytes": entry.size,
            "used": datetime.fromtimestamp(entry.used, UTC).isoformat(timespec="seconds"),
            "about": truncate(": ".join(map(to_text, _about(stored))), 80) if stored else "damaged",
        }


def _about(stored: Stored) -> Iterator[Any]:
    body = stored.key.get("body", {})
    yield stored.key.get("function") or body.get("model", "")
    asked = stored.key.get("arguments") or body.get("messages") or body.get("input") or ""
    last = asked[-1] if body and isinstance(asked, list) else asked
    yield last.get("content", last) if body and isinstance(last, dict) else last


def _size(path: Path) -> int:
    return sum(each.stat().st_size for each in [path, *path.rglob("*")] if each.is_file())
