"""`trialkit doctor`: check what this machine supports, and whether the project is set up correctly."""

import asyncio
import os
import platform
import sqlite3
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Literal, NamedTuple

from trialkit.api.run import RunRequest, plan_run
from trialkit.errors import NothingToRun, OutsideError, UsageError
from trialkit.project.config import Config, find_config
from trialkit.project.git import git, read_git_state, repository_root
from trialkit.runs.project import open_project
from trialkit.store.database import Store
from trialkit.system.installation import install_command
from trialkit.values.text import pluralize
from trialkit.version import VERSION

_MODULE_OF_EXTRA = {"optimize": "gepa", "parquet": "pyarrow", "ray": "ray", "s3": "obstore"}
_API_KEY_VARIABLES = ("OPENAI_API_KEY", "ANTHROPIC_API_KEY", "OPENROUTER_API_KEY", "GEMINI_API_KEY")
_SANDBOX_TIMEOUT_SECONDS = 120  # A container engine may have to download its image first.


class Diagnosis(NamedTuple):
    """The result of one check. An optional thing may be "absent"; only "broken" is a failure."""

    subject: str
    state: Literal["ok", "absent", "broken"]
    detail: str


def diagnose(config_file: str | None) -> Iterator[Diagnosis]:
    """Run every check. No model is called, and no API key is shown."""
    from trialkit.sandbox.selection import isolated_backends

    versions = f"{VERSION} on Python {platform.python_version()}, SQLite {sqlite3.sqlite_version}"
    yield Diagnosis("trialkit", "ok", versions)
    try:
        yield from _check_project(config_file)
    except UsageError as error:
        yield Diagnosis("project", "broken", str(error))

    for backend in isolated_backends():
        yield _check_sandbox(backend)

    for extra, module in _MODULE_OF_EXTRA.items():
        if find_spec(module) is None:
            yield Diagnosis(extra, "absent", f"needs the [{extra}] extra: {install_command(extra)}")
        else:
            yield Diagnosis(extra, "ok", "installed")


def _check_sandbox(backend: str) -> Diagnosis:
    """Use a backend as a trial would. One that seems available but then fails is broken, since runs would pick it."""
    from trialkit.sandbox.selection import unavailable_reason

    reason = unavailable_reason(backend)
    if reason:
        return Diagnosis(backend, "absent", reason)
    try:
        asyncio.run(asyncio.wait_for(_run_test_command(backend), _SANDBOX_TIMEOUT_SECONDS))
    except TimeoutError:
        return Diagnosis(backend, "broken", f"a test command did not finish within {_SANDBOX_TIMEOUT_SECONDS} s")
    except Exception as error:
        return Diagnosis(backend, "broken", f"a test command failed: {type(error).__name__}: {error}")
    return Diagnosis(backend, "ok", "can run sandboxes")


async def _run_test_command(backend: str) -> None:
    """Start a sandbox, have a command read a file that was written to it, and stop it."""
    from trialkit.sandbox.selection import choose_sandbox
    from trialkit.sandbox.startup import open_sandbox

    sandbox = await open_sandbox(choose_sandbox(True, backend), Path.cwd(), {})
    try:
        await sandbox.write("greeting.txt", "hello")
        result = await sandbox.run("cat greeting.txt")
    finally:
        await sandbox.close()
    if result.exit_code != 0 or "hello" not in result.output:
        raise OutsideError("sandbox", f"`cat` exited with {result.exit_code}, and printed {result.output!r:.200}")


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
