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
from trialkit.project.plugin_results import call_once
from trialkit.project.plugins import load_callable
from trialkit.values.record import Record

_ROOT_MARKERS = (".trialkit", "pyproject.toml", ".git")
_MATRIX_SETTINGS = ("matrix", "grading")


class Config(Record):
    """The config file as written, and where the project is."""

    root: Path
    file: Path | None = None
    table: dict[str, Any] = {}
    """The file's settings, not yet validated."""
    parent: "Config | None" = None
    """For a folder that runs as a project under its own config, the config of the command that named it."""

    @property
    def store(self) -> Path:
        if self.parent:
            return self.parent.store
        return Path(os.environ.get("TRIALKIT_STORE") or self.root / ".trialkit").absolute()

    @property
    def projects(self) -> list[str]:
        return list(self.table.get("projects", {}))


def find_config(file: str | os.PathLike[str] | None = None) -> Config:
    """Read the named config file, or else the nearest one in or above the current folder, within its repository."""
    named_file = file or os.environ.get("TRIALKIT_CONFIG")
    if named_file:
        path = Path(named_file).resolve()
        if not path.is_file():
            raise UsageError(f"the config {named_file} does not exist")
        return Config(path.parent, path, _read_table(path) or {})

    cwd = Path.cwd()
    likely_root = None
    for folder in (cwd, *cwd.parents):
        config = read_folder_config(folder)
        if config is not None:
            return config
        if likely_root is None and any((folder / marker).exists() for marker in _ROOT_MARKERS):
            likely_root = folder
        if (folder / ".git").exists():
            break
    return Config(likely_root or cwd)


def read_folder_config(folder: Path) -> Config | None:
    """Return the config that is directly in a folder, if there is one."""
    for path in (folder / "trialkit.toml", folder / "pyproject.toml"):
        table = _read_table(path) if path.is_file() else None
        if table is not None:
            return Config(folder, path, table)
    return None


def _read_table(path: Path) -> dict[str, Any] | None:
    """Return trialkit's settings in a TOML file, or None for a `pyproject.toml` that has no `[tool.trialkit]`."""
    document = _parse_toml(path)
    tools = document.get("tool")
    if isinstance(tools, dict) and "trialkit" in tools:
        table: dict[str, Any] = tools["trialkit"]
        if not isinstance(table, dict):
            raise UsageError(f"{path}: write the settings as a table, [tool.trialkit]")
        misplaced = sorted(document.keys() - {"tool"})
        if misplaced and path.name == "trialkit.toml":
            raise UsageError(f"{path}: {quote_names(misplaced)} would be ignored. Move it under [tool.trialkit].")
    elif path.name == "pyproject.toml":
        return None
    else:
        table = document

    if not _is_table_of_tables(table.get("projects", {})):
        raise UsageError(f"{path}: write each project as a table, [projects.NAME]")
    return table


def _is_table_of_tables(value: Any) -> bool:
    return isinstance(value, dict) and all(isinstance(entry, dict) for entry in value.values())


def _parse_toml(path: Path) -> dict[str, Any]:
    import tomllib

    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise UsageError(f"{path}: this is not UTF-8 text. Save it as UTF-8.") from None
    except (tomllib.TOMLDecodeError, OSError) as error:
        raise UsageError(f"{path}: {error}") from None


def file_settings(config: Config, project: str | None = None, *, plugins: bool = True) -> dict[str, Any]:
    """Return the config file's validated settings for one project. With `plugins`, its plugins run first."""
    table = _with_underscores(config.table)
    projects = table.pop("projects", {})
    if project:
        if project not in projects:
            raise UsageError(f'there is no project "{project}"; the config has {quote_names(projects)}')
        table = _merge_project(table, _with_underscores(projects[project]))

    if plugins:
        table = _apply_plugins(table | {"projects": projects}, config.root)
    table.pop("plugins", None)
    table.pop("projects", None)

    _validate_settings(table, config.file)
    if "env" in table:
        return table | {"env": stringify_values(table["env"])}
    return table


def find_plugin_projects(config: Config) -> dict[str, Any]:
    """Return the tables of the projects that the config's plugins add."""
    table = _with_underscores(config.table)
    declared = table.get("projects", {})
    if declared:
        # A plugin may rely on a setting that only the projects have.
        first_project = _with_underscores(next(iter(declared.values())))
        table = first_project | table
    projects = _apply_plugins(table | {"projects": declared}, config.root).get("projects", {})
    if not _is_table_of_tables(projects):
        raise UsageError(f'{config.file}: a plugin must give "projects" as a dict of each name and its settings')
    return {name: settings for name, settings in projects.items() if name not in declared}


def _apply_plugins(table: dict[str, Any], root: Path) -> dict[str, Any]:
    references = table.pop("plugins", [])
    if not isinstance(references, list):
        references = [references]
    for reference in references:
        table = _apply_plugin(str(reference), table, root)
    return table


def _apply_plugin(reference: str, table: dict[str, Any], root: Path) -> dict[str, Any]:
    """A plugin gets a copy of the settings. It returns new ones, or changes the copy and returns None."""
    plugin = load_callable(reference, root, "plugin")
    table = msgspec.to_builtins(table)
    try:
        return call_once(f"{root}/{reference}", plugin, table)
    except (Exception, SystemExit) as error:
        raise UsageError(f"the plugin {reference} raised {type(error).__name__}: {error}") from error


def _validate_settings(table: dict[str, Any], file: Path | None) -> None:
    known = [name for name in Settings.__struct_fields__ if name != "given"]
    for key in table:
        if key not in known:
            hint = did_you_mean(key, [*known, "projects"])
            raise UsageError(f'{file}: there is no setting "{key}".{hint}')

    # Aliases are checked one by one, because msgspec's error would not say which is wrong.
    aliases = table.get("models")
    if isinstance(aliases, dict):
        for name, alias in aliases.items():
            if isinstance(alias, dict):
                _validate_alias(alias, f"{file}: [models.{name}]")
    decode_options(table, Settings, f"{file}: ")


def _validate_alias(alias: dict[str, Any], where: str) -> None:
    known = ModelAlias.__struct_fields__
    for key, value in alias.items():
        if key in known:
            continue
        hint = did_you_mean(key, known)
        # TOML reads [models.gpt-4.1] as a table "1" inside the table "gpt-4".
        if isinstance(value, dict) and key[:1].isdigit():
            hint = ' Quote a name that has a dot: [models."gpt-4.1"].'
        raise UsageError(f'{where} has no setting "{key}"; it takes {quote_names(known)}.{hint}')
    decode_options(alias, ModelAlias, f"{where}: ")


def _with_underscores(table: Mapping[str, Any]) -> dict[str, Any]:
    return {key.replace("-", "_"): value for key, value in table.items()}


def _merge_project(shared: dict[str, Any], project: dict[str, Any]) -> dict[str, Any]:
    """Put a project's settings over the shared ones. Tables are merged key by key, and other values are replaced."""
    merged = shared | project
    for key, value in project.items():
        inherited = shared.get(key)
        if not isinstance(value, dict) or not isinstance(inherited, dict):
            continue
        merged[key] = inherited | value
        if key in _MATRIX_SETTINGS:
            for axis, values in value.items():
                merged[key][axis] = _expand_ellipsis(values, inherited.get(axis))
    return merged


def _expand_ellipsis(values: Any, inherited: Any) -> Any:
    """Replace the text "..." among an axis's values with the inherited values. TOML has no `...` of its own."""
    if isinstance(values, list) and isinstance(inherited, list):
        expanded = []
        for value in values:
            if value == "...":
                expanded.extend(inherited)
            else:
                expanded.append(value)
        return expanded
    if isinstance(values, dict) and isinstance(inherited, dict) and "..." in values:
        return inherited | {label: value for label, value in values.items() if label != "..."}
    return values


def resolve_settings(table: dict[str, Any], flags: Mapping[str, Any], root: Path) -> Settings:
    """Combine all sources of settings. Flags override `TRIALKIT_*` variables, which override the file's `table`."""
    variables = _read_variables()
    overrides = {**variables, **flags}
    merged = table | overrides
    merged["given"] = list(overrides)  # A resume or a rescore applies these again.
    # Labels from all three sources are kept.
    merged["labels"] = table.get("labels", {}) | variables.get("labels", {}) | dict(flags.get("labels", {}))
    for name in ("cache_dir", "mount_agent"):
        if merged.get(name) and isinstance(merged[name], str):
            merged[name] = str(root / merged[name])
    return decode_options(merged, Settings)


def _read_variables() -> dict[str, Any]:
    """Return the settings that `TRIALKIT_*` environment variables give."""
    values = {}
    for option in flag_options(Settings):
        variable = f"TRIALKIT_{option.name.upper()}"
        text = os.environ.get(variable)
        if not text:
            continue
        given = text.split(",") if option.repeatable else text
        values[option.name] = parse_option(option, given, variable)
        # Validate it now, so that an error names the variable.
        decode_options({option.name: values[option.name]}, Settings, f"{variable}: ")
    return values
