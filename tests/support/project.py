"""A user's project in a temporary folder, driven through the installed command."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from textwrap import dedent

import pytest
from support import fork_server
from support.in_process import printed

COMMAND = str(Path(sys.executable).with_name("trialkit"))
TIMEOUT_SECONDS = 200


class Project:
    def __init__(self, root):
        self.root = root
        self.env = {}
        self.prefix = []
        """What the command is started through."""
        self.cold_start = False
        """Set this in a test of what is imported and when. Otherwise `cli` forks, with libraries already imported."""
        self.started = []

    def write(self, name, text):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(dedent(text).lstrip("\n"), encoding="utf-8")
        return path

    def eval(self, text, name="demo_eval.py"):
        return self.write(name, "import trialkit as tk\n" + dedent(text))

    def start(self, *args, env=None, cwd=None, **options):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        environ = os.environ | self.env | (env or {})
        command = [*self.prefix, COMMAND, *map(str, args)]
        self.started.append(subprocess.Popen(command, cwd=cwd or self.root, env=environ, text=True, **pipes | options))
        return self.started[-1]

    def cli(self, *args, code=None, input=None, env=None, cwd=None, **options):
        """Run the command to its end and, with `code`, assert how it exited."""
        environ = os.environ | self.env | (env or {})
        needs_new_process = self.cold_start or self.prefix or options or input is not None
        if needs_new_process or not fork_server.can_run(environ):
            process = self.start(*args, env=env, cwd=cwd, **options)
            stdout, stderr = process.communicate(input, timeout=TIMEOUT_SECONDS)
            done = subprocess.CompletedProcess(args, process.returncode, stdout, stderr)
        else:
            environ = {name: os.fspath(value) for name, value in environ.items()}
            done = fork_server.run([COMMAND, *map(str, args)], cwd or self.root, environ, TIMEOUT_SECONDS)
        assert code is None or done.returncode == code, f"exit {done.returncode}\n{done.stdout}\n{done.stderr}"
        return done

    def run(self, *args, code=0, **options):
        """`trialkit run --json`, parsed."""
        return json.loads(self.cli("run", "--json", *args, code=code, **options).stdout)

    def trials(self, *args):
        words = ("trials", "--format", "jsonl", *args)
        lines = self.cli(*words, code=0).stdout if self.prefix else printed(self, *words)
        return [json.loads(line) for line in lines.splitlines()]

    def git(self, *args):
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
        done = subprocess.run(["git", *identity, *args], cwd=self.root, check=True, capture_output=True, text=True)
        return done.stdout.strip()

    def commit(self, message="change"):
        if not (self.root / ".git").exists():
            self.git("init", "-b", "main")
        self.git("add", "-A")
        self.git("commit", "--allow-empty", "-m", message)
        return self.git("rev-parse", "HEAD")


def until(condition, seconds=60):
    """Wait for something that another process does."""
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return result


@pytest.fixture
def project(tmp_path):
    (tmp_path / "project").mkdir()
    made = Project(tmp_path / "project")
    yield made
    for process in made.started:
        if process.poll() is None:
            process.kill()
            process.wait()
