"""Commands on a Python that lacks what Windows lacks, and on one that lacks what conda's lacks."""

import json
import pkgutil
import subprocess
import sys

import psutil
import pytest
from support.project import until

import trialkit

# `resource` stays, because the Linux half of psutil imports it.
HIDE_UNIX = """
    import asyncio, os, signal, socket, sys

    for module in ("fcntl", "termios", "pty", "tty"):
        sys.modules[module] = None
    for owner, names in [
        (signal, "SIGKILL SIGPIPE SIGHUP SIGALRM SIGQUIT SIGUSR1 setitimer pidfd_send_signal"),
        (os, "killpg getpgid setsid getsid fork pread mkfifo fchmod O_NOFOLLOW O_DIRECTORY O_NONBLOCK"),
    ]:
        for name in names.split():
            vars(owner).pop(name, None)
"""
HIDE_PIDFD = """
    import os, signal

    vars(os).pop("pidfd_open", None)
    vars(signal).pop("pidfd_send_signal", None)
"""


def start_every_python_with(project, code):
    project.env["PYTHONPATH"] = str(project.write("../site/sitecustomize.py", code).parent)


@pytest.fixture
def windows(project):
    start_every_python_with(project, HIDE_UNIX)
    return project


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_every_module_can_be_imported(windows):
    names = [module.name for module in pkgutil.walk_packages(trialkit.__path__, "trialkit.")]
    # Ray and mcp choose their imports by `sys.platform`, which still says Linux here.
    left_out = ("__main__", "ray.driver", "ray.node", "mcp_tools", "mcp_transports")
    names = [name for name in names if not name.endswith(left_out)]
    script = "import importlib, sys\nfor name in sys.argv[1:]: importlib.import_module(name)"
    subprocess.run([sys.executable, "-c", script, *names], env=windows.env, check=True)


def test_everyday_commands_work(windows):
    windows.cli("init", code=0)
    windows.cli("add", "triage", "--field", "message=Refund me", "--field", "team=billing", code=0)
    windows.commit()
    windows.cli("run", "--base", "main", code=0)
    windows.cli("cache", code=0)
    checks = {check["subject"]: check for check in json.loads(windows.cli("doctor", "--json", code=0).stdout)}
    assert "use WSL" in checks["bubblewrap"]["detail"]
    assert not list(windows.root.glob("evals/.*"))


def test_bench_says_that_it_needs_a_sandbox(windows):
    windows.write("task/bench.toml", 'instruction = "Do nothing."\nverify = "true"')
    assert "use WSL" in windows.cli("bench", "task", "--agent", "nop", code=2).stderr


def test_workers_share_a_cached_file_and_their_children_are_killed(windows):
    windows.eval("""
        import subprocess, sys, time

        def make(path):
            with open("made", "a") as log:
                log.write("x")
            time.sleep(0.3)
            path.write_text("data")

        @tk.eval(cases=[{"n": n} for n in range(4)])
        def demo(n):
            assert tk.cached_file("data", make).read_text() == "data"
            return subprocess.Popen([sys.executable, "-c", "import time; time.sleep(200)"]).pid

        @demo.score
        def has_started(output):
            return output > 0
    """)
    windows.run("--workers", "2")
    assert (windows.root / "made").read_text() == "x"
    pids = [trial["output"] for trial in windows.trials()]
    assert len(pids) == 4
    until(lambda: all(map(is_gone, pids)), seconds=10)


def test_sandboxes_work_without_pidfd(project):
    start_every_python_with(project, HIDE_PIDFD)
    checks = {check["subject"]: check for check in json.loads(project.cli("doctor", "--json", code=0).stdout)}
    if checks["bubblewrap"]["state"] == "absent":
        pytest.skip("needs bubblewrap")
    project.eval("""
        @tk.eval(sandbox=True)
        async def demo(sandbox):
            assert (await sandbox.run("sleep 200 & echo hi")).output == "hi\\n"
    """)
    assert project.run("--sandbox", "bubblewrap")["results"][0]["counts"]["passed"] == 1
