"""Opens a project: resolves its settings, and puts its environment variables in force."""

import os
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

from trialkit.config.settings import Settings
from trialkit.masking.secrets import Secrets
from trialkit.models.project_context import activate_project
from trialkit.project.config import Config, file_settings, resolve_settings
from trialkit.project.environment import project_environment


class Project(NamedTuple):
    """A config, and the settings that one command runs with."""

    config: Config
    name: str
    """Empty, unless it is one of the config's `[projects]`."""
    settings: Settings


@contextmanager
def open_project(config: Config, name: str = "", flags: Mapping[str, Any] | None = None) -> Iterator[Project]:
    """Yield the project `name`, with `flags` overriding its settings. Its environment lasts until the block ends."""
    with ExitStack() as stack:
        # The settings are read twice, because plugins may need the variables of `.env`, and may add their own.
        for plugins in (False, True):
            table = file_settings(config, name, plugins=plugins)
            env_files = table.get("env_files", [".env"])
            stack.enter_context(project_environment(config.root, env_files, table.get("env", {})))
        settings = resolve_settings(table, flags or {}, config.root)
        stack.enter_context(activate_project(settings, config.store))
        yield Project(config, name, settings)


def secrets_of(project: Project) -> Secrets:
    """Return the values to mask: the keys in the environment, and those in the config's model aliases."""
    aliases = project.settings.models.values()
    secrets = Secrets(os.environ, [alias.key_env for alias in aliases if alias.key_env])
    for alias in aliases:
        secrets.add_request(alias.base_url or "", alias.headers)
    return secrets
