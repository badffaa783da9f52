"""`bench --mount-agent`, and what a benchmark does with programs that cannot run its tasks."""

import os
import subprocess
import sys

import pytest
from support.benchmarks import MODEL, SOLVE, bench, greeting
from support.programs import programs as programs
from support.sandboxes import engines, lay_out  # noqa: F401

from trialkit.bench.spec import BenchOptions, resolve_benchmark
from trialkit.config.settings import Settings
from trialkit.errors import UsageError
from trialkit.tasks.discovery import find_tasks

RUN = ("--agent", "command:./mine/run.sh", "--model", MODEL)


def write_agent(folder, steps):
    lay_out(folder, {"run.sh": '#!/bin/sh\n. "$AGENT"/lib/steps.sh', "lib/steps.sh": steps, ".env": "KEY=secret"})
    (folder / "run.sh").chmod(0o700)


def test_a_mounted_agent_is_read_only_and_a_change_to_it_is_never_mixed_with_earlier_results(project, provider):
    root = project.root
    greeting(root / "task")
    write_agent(root / "mine", 'ls -A "$AGENT"; touch "$AGENT"/x 2>/dev/null || exit 3')
    first = project.cli("bench", "task", *RUN, "--mount-agent", "mine", code=3)
    assert "lib" in first.stdout and "run.sh" in first.stdout and ".env" not in first.stdout

    write_agent(root / "mine", SOLVE)
    refused = project.cli("bench", "--retry-errors", code=2)
    assert "have changed since this benchmark began" in refused.stdout + refused.stderr
    project.cli("bench", "--failed", "--fail-under", "1")

    write_agent(root / "mine", "true")
    lay_out(root, {"trialkit.toml": 'mount_agent = "mine"'})
    bench(project, "task", *RUN)
    assert "the agent's files" in project.cli("compare", "last~1", "last").stdout


def test_a_python_agent_brings_its_environment_to_an_image_without_python(real_engine, project, provider):
    root = project.root
    greeting(root / "task", {"task.toml": "[environment]\ndocker_image = 'debian:bookworm'\nallow_internet = false"})
    main = "import words, helper, subprocess, sys\nsubprocess.run([sys.executable, '-c', helper.CODE % words.HELLO])"
    helper = """CODE = "print('%s', file=open('greeting.txt', 'w'))" """
    lay_out(root / "mine", {"main.py": main, "src/helper.py": helper})
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", root / "mine/.venv"], check=True)
    [packages] = (root / "mine/.venv").glob("lib/*/site-packages")
    lay_out(packages, {"words.py": "HELLO = 'hello'", "editable.pth": str(root / "mine/src")})
    agent = ("--agent", "command:$AGENT_PYTHON $AGENT/main.py", "--mount-agent", "mine", "--model", MODEL)
    project.cli("bench", "task", *agent, "--sandbox", "podman", "--no-prove", "--fail-under", "1")

    lay_out(root, {"app/.env": "KEY=secret", packages / "app.pth": str(root / "app")})
    assert "could read the keys in .env" in project.cli("bench", "task", *agent, "--sandbox", "podman", code=2).stderr


@pytest.mark.parametrize(
    ("agent", "folder", "said"),
    [
        ("command:true", ".", "would show the agent .*task/solution, which is for grading task"),
        ("command:true", "task/tests", "would show the agent .*task/tests"),
        ("command:true", "link", "would show the agent"),
        ("command:./task/solution/solve.sh", None, "would show the agent"),
        ("command:true", "missing", "missing is not a folder"),
        ("command:true", "empty", "empty has no files"),
        ("command:./task/solution/solve.sh", "mine", "is outside the mounted folder"),
        ("shell", "mine", "needs the command that starts your agent"),
    ],
)
def test_a_mount_that_is_wrong_or_shows_the_tests_is_refused(tmp_path, monkeypatch, provider, agent, folder, said):
    monkeypatch.chdir(tmp_path)
    (greeting(tmp_path / "task") / "solution/solve.sh").chmod(0o755)
    write_agent(tmp_path / "mine", "true")
    (tmp_path / "link").symlink_to("task")
    (tmp_path / "empty").mkdir()
    options = BenchOptions(agent=[agent], model=[MODEL], mount_agent=folder)
    with pytest.raises(UsageError, match=said):
        resolve_benchmark(find_tasks(["task"]), options, Settings())


def test_a_task_whose_tools_a_program_cannot_use_is_listed_before_the_run(project, provider):
    greeting(project.root / "tasks/plain")
    greeting(project.root / "tasks/skilled", {"task.toml": "environment.skills_dir = '/skills'"})
    said = project.cli("bench", "tasks", "--agent", "mini-swe-agent", "--model", MODEL, code=2).stderr
    assert "skilled: mini-swe-agent cannot use the task's skills" in said and "--skip-broken" in said


def test_a_program_that_never_reached_its_model_in_time_is_an_error(project, provider, programs):
    greeting(project.root / "task")
    project.env["PATH"] = programs + os.pathsep + os.environ["PATH"]
    flags = ("--agent", "codex", "--model", MODEL, "--timeout", "0.001", "--no-prove")
    assert "had not called its model" in " ".join(project.cli("bench", "task", *flags, code=3).stdout.split())


def test_a_low_reward_is_an_error_if_the_tasks_server_has_stopped(project, provider):
    serve_once = "python3 -c \"import socket; socket.create_server(('127.0.0.1', 8123)).accept()\" &"
    server = "environment.mcp_servers = [{name = 'shop', transport = 'http', url = 'http://127.0.0.1:8123/mcp'}]"
    files = {"task.toml": f"{server}\n[[steps]]\nname = 'a'", "steps/a/workdir/setup.sh": serve_once}
    for name, instruction in (("solved", SOLVE), ("unsolved", "true")):
        greeting(project.root / "tasks" / name, files | {"steps/a/instruction.md": instruction})
    agent = ("--agent", "command:MCP=$MCP_CONFIG bash", "--model", MODEL)
    printed = project.cli("bench", "tasks", *agent, "--no-prove", "--sandbox", "bubblewrap", code=3).stdout
    assert "1 passed, 1 errored" in printed
    assert 'MCP server "shop" stopped while the agent was working' in printed
