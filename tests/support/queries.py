"""Commands that import no evals, run in this process, which spares each the start of Python."""

import io
import json
import os
from contextlib import chdir, redirect_stdout
from unittest import mock

from trialkit.cli.app import build


def printed(project, *args):
    """What the command prints. Where it would exit with 2, UsageError is raised."""
    out = io.TextIOWrapper(io.BytesIO(), write_through=True)
    with chdir(project.root), mock.patch.dict(os.environ, project.env), redirect_stdout(out):
        build()(list(map(str, args)), exit_on_error=False)
    return out.buffer.getvalue().decode()


def query(project, *args):
    """What the command prints, parsed as JSON."""
    return json.loads(printed(project, *args))


def trials_of(project):
    """Those of its last run."""
    return query(project, "trials", "--format", "json")
