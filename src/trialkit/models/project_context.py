"""What model calls and cached files need from the project, even outside a trial."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from trialkit.config.model_aliases import ModelAlias
from trialkit.tracing.state import CURRENT_STEP

if TYPE_CHECKING:
    from trialkit.config.settings import Settings

_KEYS = ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "OPENROUTER_API_KEY", "GEMINI_API_KEY")

_projects: list[tuple["Settings", Path]] = []


@contextmanager
def surroundings(settings: "Settings", store: Path) -> Iterator[None]:
    """Entered before eval files are imported. SDKs refuse to start with no key, so a replay gets stand-ins."""
    named = [alias.key_env for alias in settings.models.values() if alias.key_env]
    lacking = {name for name in (*_KEYS, *named) if name not in os.environ} if settings.cache == "only" else set()
    os.environ.update(dict.fromkeys(lacking, "unused"))
    _projects.append(project := (settings, store))
    try:
        yield
    finally:
        _projects.remove(project)
        for name in lacking:
            os.environ.pop(name, None)


def aliases() -> Mapping[str, ModelAlias]:
    if step := CURRENT_STEP.get():
        return step.running.settings.models
    return _projects[-1][0].models if _projects else {}


def store_folder() -> Path:
    return _projects[-1][1] if _projects else Path(os.environ.get("TRIALKIT_STORE") or ".trialkit").absolute()
