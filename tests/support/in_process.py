"""Commands that run none of a project's code, called in this process, which spares each the start of Python."""

import io
import json
import os
import subprocess
from contextlib import chdir, redirect_stderr, redirect_stdout
from unittest import mock

import pytest

from trialkit.cli.app import _dispatch, build

_ON_THE_STORE = ("show", "runs", "trials", "compare", "grade", "agreement", "export", "import")


def _captured(project, command, args, env=None):
    out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
    environ = mock.patch.dict(os.environ, project.env | (env or {}))
    with chdir(project.root), environ, redirect_stdout(out), redirect_stderr(err):
        exited = command(list(map(str, args)))
    return subprocess.CompletedProcess(args, exited, *(each.buffer.getvalue().decode() for each in (out, err)))


def call(project, *args, code=0, env=None):
    """As `project.cli`."""
    done = _captured(project, _dispatch, args, env)
    assert code in (None, done.returncode), f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
    return done


def printed(project, *args):
    """What the command prints. Where it would exit with 2, UsageError is raised."""
    return _captured(project, lambda words: build()(words, exit_on_error=False), args).stdout


def query(project, *args):
    return json.loads(printed(project, *args))


def trials_of(project):
    """Those of its last run."""
    return query(project, "trials", "--format", "json")


@pytest.fixture(autouse=True)
def in_process(project):
    """Import it, and `project.cli` goes this way where it can."""
    spawned = project.cli

    def cli(*args, code=None, env=None, **options):
        if args[0] not in _ON_THE_STORE or options:
            return spawned(*args, code=code, env=env, **options)
        return call(project, *args, code=code, env=env)

    project.cli = cli
