"""The user's code cannot end the process with 0 unless the run passed."""

import subprocess
import sys

import pytest
from support.project import COMMAND

WAYS = {
    "command": [COMMAND, "run"],
    "tk.run": [sys.executable, "-c", "import sys, trialkit as tk; sys.exit(tk.run().exit_code)"],
    "pytest": [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", "-p", "no:hypothesispytest"],
}


def exit_code(project, command):
    return subprocess.run(command, cwd=project.root, capture_output=True, timeout=200).returncode


@pytest.mark.parametrize("way", WAYS)
def test_an_exit_in_the_app_is_no_verdict(project, way):
    project.eval("from os import _exit\n@tk.eval\ndef leaves(): _exit(0)")
    assert exit_code(project, WAYS[way]) == 3


@pytest.mark.parametrize("way", WAYS)
def test_an_exit_hook_cannot_hide_a_failure(project, way):
    project.eval("import atexit, os\natexit.register(os._exit, 0)\n@tk.eval\ndef fails(): assert False")
    assert exit_code(project, WAYS[way]) == 1


def test_an_exit_on_import_is_named(project):
    project.eval("import os\nos._exit(256)")
    assert "demo_eval.py:3 called os._exit(256)" in project.cli("run", code=3).stderr


def test_exec_and_sys_exit_cannot_give_a_pass(project):
    project.eval("import os\n@tk.eval\ndef leaves(): os.execlp('true', 'true')")
    project.run(code=3)
    project.write("plugin.py", "def leave(settings): raise SystemExit(0)")
    project.write("trialkit.toml", "plugins = ['plugin.py:leave']")
    assert "SystemExit" in project.run(code=2)["error"]


def test_forked_children_and_a_passing_run_still_exit_with_0(project):
    project.eval("""
        import atexit, os
        atexit.register(os._exit, 0)

        @tk.eval
        def forks():
            if (child := os.fork()) == 0:
                os._exit(0)
            assert os.waitpid(child, 0)[1] == 0
    """)
    project.run(code=0)


def test_a_program_may_choose_its_own_exit_code_after_a_failed_run(project):
    project.eval("@tk.eval\ndef fails(): assert False")
    assert exit_code(project, [sys.executable, "-c", "import os, trialkit as tk; tk.run(); os._exit(0)"]) == 0
