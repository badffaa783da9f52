"""`trialkit cache`: list, show, clear and repair recorded calls and cached files."""

import shutil
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from trialkit.errors import UsageError, quote_names
from trialkit.models.cache.disk_cache import DiskCache, EntryFile, StoredEntry, entry_name, folder_name
from trialkit.models.cache.run_cache import cache_folder
from trialkit.models.cache.size_limits import enforce_caps
from trialkit.models.cached_functions.files import FOLDER
from trialkit.project.config import file_settings, find_config, resolve_settings
from trialkit.values.jsonable import to_text
from trialkit.values.text import truncate

Row = dict[str, Any]


class ProjectCache:
    """A project's cache of model calls, `tk.cached` results and `tk.cached_file` files. It runs no user code."""

    def __init__(self, config: str | None = None, project: str | None = None) -> None:
        project_config = find_config(config)
        configured = file_settings(project_config, project, plugins=False)
        self._settings = resolve_settings(configured, {}, project_config.root)
        self._cache = DiskCache(cache_folder(self._settings.cache_dir, project_config.store))
        self._files_folder = project_config.store / FOLDER

    def namespaces(self) -> list[Row]:
        """Return a row for each namespace that has entries."""
        rows = []
        for name in self._cache.namespaces():
            sizes = [entry.size for entry in self._cache.entries(name)]
            if sizes:
                message_bytes = sum(self._cache.message_files(name).sizes().values())
                rows.append({"namespace": name, "entries": len(sizes), "bytes": sum(sizes) + message_bytes})
        return rows

    def entries(self, namespace: str) -> list[Row]:
        return [self._row(entry) for entry in self._find_entries(namespace)]

    def files(self) -> list[Row]:
        """Return a row for each finished file of `tk.cached_file`."""
        paths = sorted(self._files_folder.glob("*/ready/*"))
        return [{"name": path.parent.parent.name, "bytes": _total_size(path), "path": str(path)} for path in paths]

    def show(self, key: str, namespace: str | None = None) -> list[Row]:
        """Return the entries whose keys start with `key`, each with the data behind its key and its value."""
        rows = []
        for entry in self._find_entries(namespace, key):
            row = self._row(entry)
            content = self._cache.read(entry.path)
            if content:
                whole_key = self._cache.read_whole_key(entry.address.namespace, content)
                row |= {"raw_key": whole_key, "value": content.value}
            rows.append(row)
        return rows

    def clear(self, namespace: str | None = None, key: str = "") -> int:
        """Delete the matching entries, and return how many there were."""
        entries = self._find_entries(namespace, key)
        for entry in entries:
            entry.path.unlink(missing_ok=True)
        for name in {entry.address.namespace for entry in entries}:
            self._cache.prune_messages(name)
        return len(entries)

    def clear_files(self, name: str | None = None) -> int:
        """Delete one cached file, or all of them, and return how many there were."""
        folders = list(self._files_folder.glob("*/"))
        if name is not None:
            folders = [folder for folder in folders if folder.name in (name, folder_name(name))]
        if name and not folders:
            raise UsageError(f'there is no cached file "{name}". `trialkit cache list --files` lists them.')
        for folder in folders:
            if folder.is_dir():
                shutil.rmtree(folder)
        return len(folders)

    def repair(self) -> tuple[list[Path], int]:
        """Delete damaged and half-written files, then evict the entries that exceed the size limits.

        Return the deleted files, and the number of evicted entries.
        """
        damaged = [entry.path for entry in self._find_entries(None) if not self._cache.read(entry.path)]
        for namespace in self._cache.namespaces():
            damaged.extend(self._cache.leftovers(namespace))
        for path in damaged:
            path.unlink(missing_ok=True)
        for namespace in self._cache.namespaces():
            self._cache.prune_messages(namespace)
        return damaged, enforce_caps(self._cache, self._settings.cache_caps)

    def _find_entries(self, namespace: str | None, key_prefix: str = "") -> list[EntryFile]:
        known = self._cache.namespaces()
        selected = known
        if namespace is not None:
            selected = [name for name in known if name in (namespace, folder_name(namespace))]
            if not selected:
                raise UsageError(
                    f'the cache in {self._cache.root} has no namespace "{namespace}": it has {quote_names(known)}'
                )
        entries: list[EntryFile] = []
        for name in selected:
            entries.extend(entry for entry in self._cache.entries(name) if entry.path.name.startswith(key_prefix))
        if key_prefix and not entries:
            raise UsageError(f'no entry\'s key starts with "{key_prefix}". `trialkit cache list NAMESPACE` lists them.')
        return sorted(entries, key=lambda entry: str(entry.path))

    def _row(self, entry: EntryFile) -> Row:
        content = self._cache.read(entry.path)
        return {
            "namespace": entry.address.namespace,
            "key": entry_name(entry.address),
            "bytes": entry.size,
            "used": datetime.fromtimestamp(entry.last_used, UTC).isoformat(timespec="seconds"),
            "about": _describe(content) if content else "damaged",
        }


def _describe(content: StoredEntry) -> str:
    """Say in one line what was cached: "function: arguments", or "model: last message"."""
    body = content.key.get("body", {})  # Only a model call has a request body.
    callee = content.key.get("function") or body.get("model", "")
    request = content.key.get("arguments") or body.get("messages") or body.get("input") or ""
    for field in content.shared:
        if field.last and field.name != "tools":
            request = field.last
    if body and isinstance(request, list):
        request = request[-1]
    if body and isinstance(request, dict):
        request = request.get("content", request)
    return truncate(f"{to_text(callee)}: {to_text(request)}", 80)


def _total_size(path: Path) -> int:
    """Return the bytes in a file, or in all the files under a folder."""
    return sum(file.stat().st_size for file in [path, *path.rglob("*")] if file.is_file())
