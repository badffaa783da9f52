"""`trialkit doctor`: what this machine and this project can do."""

import os
import platform
import sqlite3
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Literal, NamedTuple

from trialkit.api.run import RunRequest, planned
from trialkit.errors import NothingToRun, UsageError
from trialkit.project.config import Config, find_config
from trialkit.project.git import git, git_state, repository_root
from trialkit.runs.project import open_project
from trialkit.store.database import Store
from trialkit.values.text import pluralize
from trialkit.version import VERSION

_EXTRAS = {"parquet": "pyarrow", "ray": "ray", "s3": "obstore"}
_KEYS = ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "OPENROUTER_API_KEY", "GEMINI_API_KEY")


class Diagnosis(NamedTuple):
    subject: str
    state: Literal["ok", "absent", "broken"]
    detail: str


def examine(config_file: str | None) -> Iterator[Diagnosis]:
    """Nothing is sent anywhere, and no key is shown."""
    from trialkit.sandbox.selection import isolated_backends, unavailable_reason

    python = f"Python {platform.python_version()}, SQLite {sqlite3.sqlite_version}"
    yield Diagnosis("trialkit", "ok", f"{VERSION} on {python}")
    try:
        yield from _project(find_config(config_file), config_file)
    except UsageError as error:
        yield Diagnosis("project", "broken", str(error))
    for backend in isolated_backends():
        why_not = unavailable_reason(backend)
        yield Diagnosis(backend, "absent" if why_not else "ok", why_not or "can run sandboxes")
    for extra, module in _EXTRAS.items():
        present = find_spec(module) is not None
        yield Diagnosis(extra, "ok" if present else "absent", "installed" if present else f"needs the [{extra}] extra")


def _project(config: Config, config_file: str | None) -> Iterator[Diagnosis]:
    yield Diagnosis("config", "ok" if config.file else "absent", str(config.file or f"none; the root is {config.root}"))
    yield _git(config.root)
    with open_project(config):
        keys = [name for name in _KEYS if os.environ.get(name)]
    yield Diagnosis("keys", "ok" if keys else "absent", ", ".join(keys) or "no provider's key is set")
    with Store(config.store) as store:
        (soundness,) = store.db.execute("PRAGMA quick_check(1)").fetchone()
        runs = pluralize(sum(1 for _ in store.runs.history()), "run")
    sound = soundness == "ok"
    yield Diagnosis("store", "ok" if sound else "broken", f"{config.store}: {runs if sound else soundness}")
    if config.projects:
        yield Diagnosis("projects", "ok", f"{', '.join(config.projects)}; `trialkit run --dry-run` checks their evals")
        return
    try:
        with planned(RunRequest(config=config_file)) as (_, run, _):
            yield Diagnosis("evals", "ok", f"{pluralize(len(run.evals), 'eval')}, {pluralize(run.trials, 'trial')}")
    except NothingToRun as error:
        yield Diagnosis("evals", "absent", str(error))


def _git(root: Path) -> Diagnosis:
    if not git(root, "--version"):
        return Diagnosis("git", "absent", "not installed, so runs record no commit")
    if not (state := git_state(root)):
        why = "`git status` fails here" if repository_root(root) else "this is not a repository"
        return Diagnosis("git", "absent", f"{why}, so runs record no commit")
    where = f"{state.branch or 'detached'} at {(state.commit or 'no commit')[:10]}"
    return Diagnosis("git", "ok", where + ", with uncommitted changes" * state.dirty)
