"""Import `in_process`, and the project's commands that run no eval are spared the start of Python."""

import io
import os
import subprocess
from contextlib import chdir, redirect_stderr, redirect_stdout
from unittest import mock

import pytest

from trialkit.cli.app import _dispatch

_ON_THE_STORE = ("show", "runs", "trials", "compare", "grade", "agreement", "export", "import")


@pytest.fixture(autouse=True)
def in_process(project):
    spawned = project.cli

    def cli(*args, code=None, env=None, **options):
        if args[0] not in _ON_THE_STORE or options:
            return spawned(*args, code=code, env=env, **options)
        out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
        environ = mock.patch.dict(os.environ, project.env | (env or {}))
        with chdir(project.root), environ, redirect_stdout(out), redirect_stderr(err):
            exited = _dispatch(list(map(str, args)))
        done = subprocess.CompletedProcess(args, exited, out.buffer.getvalue().decode(), err.buffer.getvalue().decode())
        assert code in (None, exited), f"exit {exited}\n{done.stdout}\n{done.stderr}"
        return done

    project.cli = cli
