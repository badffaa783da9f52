"""`trialkit doctor`: what this machine and this project can do."""

import os
import platform
import sqlite3
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Literal, NamedTuple

from trialkit.api.run import Request, planned
from trialkit.core.errors import NothingToRun, UsageError
from trialkit.core.text import counted
from trialkit.core.version import VERSION
from trialkit.project.config import Config, find_config
from trialkit.project.git import git, git_state, top_level
from trialkit.store.database import Store
from trialkit.workflows.project import open_project

_EXTRAS = {"parquet": "pyarrow", "ray": "ray", "s3": "obstore"}
_KEYS = ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "OPENROUTER_API_KEY", "GEMINI_API_KEY")


class Finding(NamedTuple):
    subject: str
    state: Literal["ok", "absent", "broken"]
    detail: str


def examine(config_file: str | None) -> Iterator[Finding]:
    """Nothing is sent anywhere, and no key is shown."""
    from trialkit.sandbox.selection import isolated_backends, unavailable_reason

    python = f"Python {platform.python_version()}, SQLite {sqlite3.sqlite_version}"
    yield Finding("trialkit", "ok", f"{VERSION} on {python}")
    try:
        yield from _project(find_config(config_file), config_file)
    except UsageError as error:
        yield Finding("project", "broken", str(error))
    for backend in isolated_backends():
        why_not = unavailable_reason(backend)
        yield Finding(backend, "absent" if why_not else "ok", why_not or "can run sandboxes")
    for extra, module in _EXTRAS.items():
        present = find_spec(module) is not None
        yield Finding(extra, "ok" if present else "absent", "installed" if present else f"needs the [{extra}] extra")


def _project(config: Config, config_file: str | None) -> Iterator[Finding]:
    yield Finding("config", "ok" if config.file else "absent", str(config.file or f"none; the root is {config.root}"))
    yield _git(config.root)
    with open_project(config):
        keys = [name for name in _KEYS if os.environ.get(name)]
    yield Finding("keys", "ok" if keys else "absent", ", ".join(keys) or "no provider's key is set")
    with Store(config.store) as store:
        (soundness,) = store.db.execute("PRAGMA quick_check(1)").fetchone()
        runs = counted(sum(1 for _ in store.runs.history()), "run")
    sound = soundness == "ok"
    yield Finding("store", "ok" if sound else "broken", f"{config.store}: {runs if sound else soundness}")
    if config.projects:
        yield Finding("projects", "ok", f"{', '.join(config.projects)}; `trialkit run --dry-run` checks their evals")
        return
    try:
        with planned(Request(config=config_file)) as (_, run, _):
            yield Finding("evals", "ok", f"{counted(len(run.evals), 'eval')}, {counted(run.trials, 'trial')}")
    except NothingToRun as error:
        yield Finding("evals", "absent", str(error))


def _git(root: Path) -> Finding:
    if not git(root, "--version"):
        return Finding("git", "absent", "not installed, so runs record no commit")
    if not (state := git_state(root)):
        why = "`git status` fails here" if top_level(root) else "this is not a repository"
        return Finding("git", "absent", f"{why}, so runs record no commit")
    where = f"{state.branch or 'detached'} at {(state.commit or 'no commit')[:10]}"
    return Finding("git", "ok", where + ", with uncommitted changes" * state.dirty)
