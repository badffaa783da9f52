"""Finds the project, and reads its settings from the config file, the environment and flags."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from trialkit.config.model_aliases import ModelAlias
from trialkit.config.options import decode_options, flag_options, parse_option, stringify_values
from trialkit.config.settings import Settings
from trialkit.errors import UsageError, did_you_mean, quote_names
from trialkit.project.plugins import load_named
from trialkit.values.record import Record

_ROOT_MARKS = (".trialkit", "pyproject.toml", ".git")
_LAYERED = ("matrix", "grading")


class Config(Record):
    """The config file as written, and where the project is."""

    root: Path
    file: Path | None = None
    table: dict[str, Any] = {}

    @property
    def store(self) -> Path:
        return Path(os.environ.get("TRIALKIT_STORE") or self.root / ".trialkit").absolute()

    @property
    def projects(self) -> list[str]:
        return list(self.table.get("projects", {}))


def find_config(file: str | os.PathLike[str] | None = None) -> Config:
    """The named config, or else the nearest one above this folder, within its repository."""
    if named := file or os.environ.get("TRIALKIT_CONFIG"):
        path = Path(named).resolve()
        if not path.is_file():
            raise UsageError(f"the config {named} does not exist")
        return Config(path.parent, path, _read(path) or {})
    here, marked = Path.cwd(), None
    for folder in (here, *here.parents):
        for path in (folder / "trialkit.toml", folder / "pyproject.toml"):
            if path.is_file() and (table := _read(path)) is not None:
                return Config(folder, path, table)
        if marked is None and any((folder / mark).exists() for mark in _ROOT_MARKS):
            marked = folder
        if (folder / ".git").exists():
            break
    return Config(marked or here)


def _read(path: Path) -> dict[str, Any] | None:
    import tomllib

    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise UsageError(f"{path}: this is not UTF-8 text. Save it as UTF-8.") from None
    except (tomllib.TOMLDecodeError, OSError) as error:
        raise UsageError(f"{path}: {error}") from None
    tools = table["tool"] if isinstance(table.get("tool"), dict) else {}
    own: dict[str, Any] | None = tools.get("trialkit", None if path.name == "pyproject.toml" else table)
    if not isinstance(own, dict | None):
        raise UsageError(f"{path}: write the settings as a table, [tool.trialkit]")
    if "trialkit" in tools and path.name == "trialkit.toml" and (outside := table.keys() - {"tool"}):
        raise UsageError(f"{path}: {quote_names(sorted(outside))} would be ignored. Move it under [tool.trialkit].")
    projects = (own or {}).get("projects", {})
    if not isinstance(projects, dict) or not all(isinstance(entry, dict) for entry in projects.values()):
        raise UsageError(f"{path}: write each project as a table, [projects.NAME]")
    return own


def file_settings(config: Config, project: str | None = None, *, plugins: bool = True) -> dict[str, Any]:
    """The file's settings for a project, after its plugins have had their say."""
    table = _with_underscores(config.table)
    projects = table.pop("projects", {})
    if project:
        if project not in projects:
            raise UsageError(f'there is no project "{project}"; the config has {quote_names(projects)}')
        table = _overlay(table, _with_underscores(projects[project]))
    entries = table.pop("plugins", [])
    for entry in [] if not plugins else entries if isinstance(entries, list) else [entries]:
        plugin = load_named(str(entry), config.root, "plugin")
        table = msgspec.to_builtins(table)
        try:
            table = plugin(table) or table
        except (Exception, SystemExit) as error:
            raise UsageError(f"the plugin {entry} raised {type(error).__name__}: {error}") from error
    known = [name for name in Settings.__struct_fields__ if name != "given"]
    for key in table:
        if key not in known:
            raise UsageError(f'{config.file}: there is no setting "{key}".{did_you_mean(key, [*known, "projects"])}')
    for name, alias in table["models"].items() if isinstance(table.get("models"), dict) else ():
        _check_alias(f"{config.file}: [models.{name}]", alias)
    decode_options(table, Settings, f"{config.file}: ")
    return table | ({"env": stringify_values(table["env"])} if "env" in table else {})


def _check_alias(where: str, alias: Any) -> None:
    known = ModelAlias.__struct_fields__
    for key in alias if isinstance(alias, dict) else ():
        if key not in known:
            dotted = isinstance(alias[key], dict) and key[:1].isdigit()
            hint = ' Quote a name that has a dot: [models."gpt-4.1"].' if dotted else did_you_mean(key, known)
            raise UsageError(f'{where} has no setting "{key}"; it takes {quote_names(known)}.{hint}')
    decode_options(alias if isinstance(alias, dict) else {}, ModelAlias, f"{where}: ")


def _with_underscores(table: Mapping[str, Any]) -> dict[str, Any]:
    return {key.replace("-", "_"): value for key, value in table.items()}


def _overlay(upper: dict[str, Any], lower: dict[str, Any]) -> dict[str, Any]:
    merged = upper | lower
    for key, value in lower.items():
        if isinstance(value, dict) and isinstance(upper.get(key), dict):
            merged[key] = upper[key] | value
            if key in _LAYERED:
                merged[key] |= {axis: _extended(upper[key].get(axis), values) for axis, values in value.items()}
    return merged


def _extended(inherited: Any, values: Any) -> Any:
    """TOML has no `...`, so the text "..." stands for the inherited values."""
    if isinstance(values, list) and isinstance(inherited, list):
        return [each for value in values for each in (inherited if value == "..." else [value])]
    if isinstance(values, dict) and isinstance(inherited, dict) and "..." in values:
        return inherited | {label: value for label, value in values.items() if label != "..."}
    return values


def resolve_settings(table: dict[str, Any], flags: Mapping[str, Any], root: Path) -> Settings:
    """Flags over `TRIALKIT_*` variables over the file's settings."""
    given: dict[str, Any] = {}
    for field in flag_options(Settings):
        variable = f"TRIALKIT_{field.name.upper()}"
        if text := os.environ.get(variable):
            given[field.name] = parse_option(field, text.split(",") if field.repeatable else text, variable)
            decode_options({field.name: given[field.name]}, Settings, f"{variable}: ")
    labels = table.get("labels", {}) | given.get("labels", {}) | dict(flags.get("labels", {}))
    given |= flags
    merged: dict[str, Any] = table | given | {"labels": labels, "given": list(given)}
    if merged.get("cache_dir"):
        merged["cache_dir"] = str(root / merged["cache_dir"])
    return decode_options(merged, Settings)
