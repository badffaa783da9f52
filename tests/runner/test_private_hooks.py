"""The runner relies on this private function of CPython. If a new version changes it, this test says so."""

import subprocess
import sys


def test_run_exitfuncs_runs_each_exit_handler_once_and_the_last_first():
    program = """
import atexit
atexit.register(print, "first")
atexit.register(print, "second")
atexit._run_exitfuncs()
print("done")
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert result.stdout.split() == ["second", "first", "done"]
