"""Commands that only read the store, run in this process, which spares each the start of Python."""

import io
import json
import os
from contextlib import chdir, redirect_stdout
from unittest import mock

from trialkit.cli.app import build


def query(project, *args):
    """What the command prints, parsed as JSON."""
    out = io.TextIOWrapper(io.BytesIO(), write_through=True)
    with chdir(project.root), mock.patch.dict(os.environ, project.env), redirect_stdout(out):
        build()(list(map(str, args)), exit_on_error=False)
    return json.loads(out.buffer.getvalue())
