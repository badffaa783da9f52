"""With --json, an error is JSON too."""

import json

import pytest
from support.in_process import call


@pytest.mark.parametrize("command", ["run", "rescore", "compare", "bench", "agent", "show", "agreement", "doctor"])
def test_a_parse_error_is_json(project, command):
    done = call(project, command, "--json", "--config", code=2)
    error = json.loads(done.stdout)
    assert (error["status"], error["exit_code"]) == ("error", 2)
    assert "--config" in error["error"]
    assert error["error"] in done.stderr


def test_a_file_that_prints_and_does_not_import_gives_only_json(project):
    project.eval("print('loading')\nimport missing_module")
    assert "missing_module" in project.run(code=2)["error"]


def test_without_the_flag_stdout_stays_empty(project):
    assert call(project, "show", code=2).stdout == ""
