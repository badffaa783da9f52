"""`trialkit doctor`: check what this machine supports, and whether the project is set up correctly."""

import os
import platform
import sqlite3
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Literal, NamedTuple

from trialkit.api.run import RunRequest, plan_run
from trialkit.errors import NothingToRun, UsageError
from trialkit.project.config import Config, find_config
from trialkit.project.git import git, read_git_state, repository_root
from trialkit.runs.project import open_project
from trialkit.store.database import Store
from trialkit.values.text import pluralize
from trialkit.version import VERSION

_MODULE_OF_EXTRA = {"parquet": "pyarrow", "ray": "ray", "s3": "obstore"}
_API_KEY_VARIABLES = ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "OPENROUTER_API_KEY", "GEMINI_API_KEY")


class Diagnosis(NamedTuple):
    """The result of one check. An optional thing may be "absent"; only "broken" is a failure."""

    subject: str
    state: Literal["ok", "absent", "broken"]
    detail: str


def diagnose(config_file: str | None) -> Iterator[Diagnosis]:
    """Run every check. Nothing is sent over the network, and no API key is shown."""
    from trialkit.sandbox.selection import isolated_backends, unavailable_reason

    versions = f"{VERSION} on Python {platform.python_version()}, SQLite {sqlite3.sqlite_version}"
    yield Diagnosis("trialkit", "ok", versions)
    try:
        yield from _check_project(config_file)
    except UsageError as error:
        yield Diagnosis("project", "broken", str(error))

    for backend in isolated_backends():
        reason = unavailable_reason(backend)
        if reason:
            yield Diagnosis(backend, "absent", reason)
        else:
            yield Diagnosis(backend, "ok", "can run sandboxes")

    for extra, module in _MODULE_OF_EXTRA.items():
        if find_spec(module) is None:
            yield Diagnosis(extra, "absent", f"needs the [{extra}] extra")
        else:
            yield Diagnosis(extra, "ok", "installed")


def _check_project(config_file: str | None) -> Iterator[Diagnosis]:
    config = find_config(config_file)
    if config.file:
        yield Diagnosis("config", "ok", str(config.file))
    else:
        yield Diagnosis("config", "absent", f"none; the root is {config.root}")
    yield _check_git(config.root)
    yield _check_api_keys(config)
    yield _check_store(config)
    if config.projects:
        yield Diagnosis("projects", "ok", f"{', '.join(config.projects)}; `trialkit run --dry-run` checks their evals")
    else:
        yield _check_evals(config_file)


def _check_git(root: Path) -> Diagnosis:
    if not git(root, "--version"):
        return Diagnosis("git", "absent", "not installed, so runs record no commit")
    state = read_git_state(root)
    if not state:
        reason = "`git status` fails here" if repository_root(root) else "this is not a repository"
        return Diagnosis("git", "absent", f"{reason}, so runs record no commit")
    commit = state.commit or "no commit"
    detail = f"{state.branch or 'detached'} at {commit[:10]}"
    if state.dirty:
        detail += ", with uncommitted changes"
    return Diagnosis("git", "ok", detail)


def _check_api_keys(config: Config) -> Diagnosis:
    with open_project(config):  # This puts the project's own environment variables in force.
        names = [name for name in _API_KEY_VARIABLES if os.environ.get(name)]
    if not names:
        return Diagnosis("keys", "absent", "no provider's API key is set")
    return Diagnosis("keys", "ok", ", ".join(names))


def _check_store(config: Config) -> Diagnosis:
    with Store(config.store) as store:
        (integrity,) = store.db.execute("PRAGMA quick_check(1)").fetchone()
        run_count = sum(1 for _ in store.runs.history())
    if integrity != "ok":
        return Diagnosis("store", "broken", f"{config.store}: {integrity}")
    return Diagnosis("store", "ok", f"{config.store}: {pluralize(run_count, 'run')}")


def _check_evals(config_file: str | None) -> Diagnosis:
    try:
        with plan_run(RunRequest(config=config_file)) as (_, run, _):
            return Diagnosis("evals", "ok", f"{pluralize(len(run.evals), 'eval')}, {pluralize(run.trials, 'trial')}")
    except NothingToRun as error:
        return Diagnosis("evals", "absent", str(error))
