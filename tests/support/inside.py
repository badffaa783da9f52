"""Commands that run none of a project's code, called in this process, which spares each the start of Python."""

import io
import os
import subprocess
from contextlib import chdir, redirect_stderr, redirect_stdout
from unittest import mock

from trialkit.cli.app import _dispatch


def call(project, *args, code=0, env=None):
    """As `project.cli`."""
    out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
    environ = mock.patch.dict(os.environ, project.env | (env or {}))
    with chdir(project.root), environ, redirect_stdout(out), redirect_stderr(err):
        exited = _dispatch(list(map(str, args)))
    done = subprocess.CompletedProcess(args, exited, *(each.buffer.getvalue().decode() for each in (out, err)))
    assert exited == code, f"exit {exited}\n{done.stdout}\n{done.stderr}"
    return done
