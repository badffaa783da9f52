"""The active project's model aliases and store, for model calls and cached files that are used outside a trial."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from trialkit.config.model_aliases import ModelAlias
from trialkit.tracing.state import CURRENT_STEP

if TYPE_CHECKING:
    from trialkit.config.settings import Settings

_KEY_VARIABLES = ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "OPENROUTER_API_KEY", "GEMINI_API_KEY")


class _Project(NamedTuple):
    settings: "Settings"
    store: Path


_active_projects: list[_Project] = []
"""Runs can nest, and the last is the innermost."""


@contextmanager
def activate_project(settings: "Settings", store: Path) -> Iterator[None]:
    """Make this the active project. Enter it before importing eval files, which may create clients as they load."""
    # A replay needs no API keys, but SDKs refuse to start without one.
    placeholders = _find_unset_key_variables(settings) if settings.cache == "only" else set()
    for name in placeholders:
        os.environ[name] = "unused"

    project = _Project(settings, store)
    _active_projects.append(project)
    try:
        yield
    finally:
        _active_projects.remove(project)
        for name in placeholders:
            os.environ.pop(name, None)


def aliases() -> Mapping[str, ModelAlias]:
    """Return the `[models]` of the running trial's config or, outside a trial, of the active project's."""
    step = CURRENT_STEP.get()
    if step:
        return step.trial_state.settings.models
    if _active_projects:
        return _active_projects[-1].settings.models
    return {}


def store_folder() -> Path:
    """Return the folder of the active project's store, or the default folder if no project is active."""
    if _active_projects:
        return _active_projects[-1].store
    return Path(os.environ.get("TRIALKIT_STORE") or ".trialkit").absolute()


def _find_unset_key_variables(settings: "Settings") -> set[str]:
    alias_variables = [alias.key_env for alias in settings.models.values() if alias.key_env]
    return {name for name in (*_KEY_VARIABLES, *alias_variables) if name not in os.environ}
