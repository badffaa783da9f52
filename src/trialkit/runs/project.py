"""Opens a project: resolves its settings, and puts its environment variables in force."""

import os
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from trialkit.config.settings import Settings
from trialkit.errors import LoadError, SelectionError, UsageError, quote_names
from trialkit.masking.secrets import Secrets
from trialkit.models.project_context import activate_project
from trialkit.project.config import Config, file_settings, find_plugin_projects, read_folder_config, resolve_settings
from trialkit.project.environment import project_environment


class Project(NamedTuple):
    """A config, and the settings that one command runs with."""

    config: Config
    name: str
    """Empty, unless it is one of the config's `[projects]` or a folder project."""
    settings: Settings
    folder: Path | None = None
    """For a folder project, the folder in which its evals are."""
    parent_budget: float | None = None
    """For a folder with a config of its own, the budget of the config above it. That covers the whole command."""


@contextmanager
def open_project(config: Config, name: str = "", flags: Mapping[str, Any] | None = None) -> Iterator[Project]:
    """Yield the project `name`, with `flags` overriding its settings. Its environment lasts until the block ends."""
    with ExitStack() as stack:
        with as_load_error():
            config, folder = _locate_project(config, name)
            parent_budget = read_top_level_budget(config.parent) if config.parent else None
            table_name = "" if folder else name
            # The settings are read twice, because plugins may need the variables of `.env`, and may add their own.
            for plugins in (False, True):
                table = file_settings(config, table_name, plugins=plugins)
                stack.enter_context(_environment_of(config, table))
        settings = resolve_settings(table, flags or {}, config.root)
        if "budget" in settings.given:  # A flag overrides every config.
            parent_budget = None
        if parent_budget is not None and (settings.budget is None or settings.budget > parent_budget):
            settings = replace(settings, budget=parent_budget)
        stack.enter_context(activate_project(settings, config.store))
        yield Project(config, name, settings, folder, parent_budget)


def read_top_level_budget(config: Config) -> float | None:
    """Return the budget that a config sets for a whole command. This may run its plugins."""
    with _environment_of(config, file_settings(config, plugins=False)):
        # Where there are projects, a plugin may rely on a setting that only they have.
        table = file_settings(config, plugins=not config.projects)
        return resolve_settings(table, {}, config.root).budget


def _locate_project(config: Config, name: str) -> tuple[Config, Path | None]:
    """Return the config that has a project's settings and, if it is a folder project, its folder."""
    if not name or name in config.projects:
        return config, None
    config = add_plugin_projects(config)
    if name in config.projects:
        return config, None

    folder = (config.root / name).resolve()
    own_config = read_folder_config(folder)
    if own_config and own_config.projects:
        raise UsageError(f"{own_config.file} has projects of its own. Run trialkit from that folder.")
    if own_config:
        return replace(own_config, parent=config), folder
    if folder.is_dir() and not config.projects:
        return config, folder
    raise SelectionError(f'there is no project "{name}"; the config has {quote_names(config.projects)}')


def add_plugin_projects(config: Config) -> Config:
    """Return the config with the projects that its plugins add. This runs the user's code."""
    if "plugins" not in config.table:
        return config
    with _environment_of(config, file_settings(config, plugins=False)):
        added = find_plugin_projects(config)
    if not added:
        return config
    projects = config.table.get("projects", {}) | added
    return replace(config, table=config.table | {"projects": projects})


def read_shared_settings(config: Config, flags: Mapping[str, Any]) -> Settings:
    """Return the settings of a whole command: the flags over the config's top level. No plugin is run."""
    return resolve_settings(file_settings(config, plugins=False), flags, config.root)


def _environment_of(config: Config, table: dict[str, Any]) -> AbstractContextManager[None]:
    return project_environment(config.root, table.get("env_files", [".env"]), table.get("env", {}))


@contextmanager
def as_load_error(project: Project | None = None) -> Iterator[None]:
    """Turn the block's UsageError into a LoadError, unless the command's selection is at fault."""
    try:
        yield
    except SelectionError:
        raise
    except UsageError as error:
        # The message is stored after the project's environment has ended, so its secrets must be masked now.
        secrets = collect_secrets(project) if project else Secrets(os.environ)
        raise LoadError(secrets.mask(str(error))) from error.__cause__


def collect_secrets(project: Project) -> Secrets:
    """Return the values to mask: the keys in the environment, and those in the config's model aliases."""
    aliases = project.settings.models.values()
    secrets = Secrets(os.environ, [alias.key_env for alias in aliases if alias.key_env])
    for alias in aliases:
        secrets.add_request(alias.base_url or "", alias.headers)
    return secrets
