"""Harbor tasks on a real engine. A container takes a second, so each task covers several behaviours."""

import asyncio
import json
import secrets
import subprocess
import sys
from pathlib import Path

import pytest
from support.project import until
from support.sandboxes import attached, lay_out, sleeper
from support.stepping import step

from trialkit.errors import OutsideError, UsageError
from trialkit.tasks.attempt import run_attempt
from trialkit.tasks.discovery import find_tasks
from trialkit.tasks.plan import plan_task
from trialkit.tasks.validation import validate_solution

pytestmark = pytest.mark.usefixtures("real_engine")
ENGINES = pytest.mark.parametrize("engine", ["podman", "docker"])
BASE = "FROM python:3.13-slim\n"
OFFLINE = "environment.network_mode = 'no-network'\n"
TRIALKIT = Path(sys.executable).with_name("trialkit")


def write_task(folder, files, *, solution="true", tests="true"):
    """The reward is 1 if every line of `tests` succeeds."""
    script = f"#!/bin/bash\n(set -ex\n{tests}\n)\necho $((! $?)) >/logs/verifier/reward.txt\n"
    usual = {"instruction.md": "Go.", "task.toml": OFFLINE, "tests/test.sh": script}
    usual["solution/solve.sh"] = f"#!/bin/bash\nset -e\n{solution}\n"
    return lay_out(folder / "task", usual | files)


def plan(folder, engine="podman", **options):
    return plan_task(*find_tasks([folder]), engine, **options)


def doing(command):
    async def work(instruction, sandbox):
        assert await sandbox.run(command)

    return work


@ENGINES
async def test_an_image_runs_as_it_does_in_harbor(tmp_path, engine):
    files = {
        "task.toml": OFFLINE + "environment.env.PORT = '8123'",
        "environment/Dockerfile": BASE + 'COPY start.sh /start.sh\nENTRYPOINT ["sh", "/start.sh"]',
        "environment/start.sh": 'echo starting; python -m http.server "$PORT" -b 127.0.0.1 &\nsleep 1; exec "$@"',
        "environment/docker-compose.yml": "only: data",
    }
    solution = """
        echo >/dev/tcp/127.0.0.1/8123
        pwd >where
        (sleep 0.1 & echo $! >/tmp/orphan)
        timeout 20 sh -c 'while kill -0 $(cat /tmp/orphan); do sleep 0.05; done'
        echo made >/logs/artifacts/report.txt
        echo solved
    """
    tests = """
        [ "$(cat /where)" = / ]
        [ "$PWD" = / ]
        [ -e /logs/artifacts/report.txt ]
        echo hi >/logs/verifier/a.log
        grep -qx solved /logs/agent/oracle.txt
        grep -qx "+ echo hi" /logs/verifier/test-stdout.txt
    """
    with step() as trial:
        result = await validate_solution(plan(write_task(tmp_path, files, solution=solution, tests=tests), engine))
    assert result.reward == 1
    assert "+ echo hi" in result.steps[0].log
    assert result.diff.count("diff --git") == 1 and "+++ b/where" in result.diff
    assert attached(trial, "logs/artifacts/report.txt") == "made\n"
    assert attached(trial, "logs/verifier/a.log") == "hi\n"


@pytest.mark.parametrize("mode", ["shared", "separate"])
async def test_a_workspace_at_the_root_is_guarded_and_transferred(tmp_path, mode):
    folder = write_task(tmp_path, {"environment/Dockerfile": BASE}, tests="[ -e /app/a ]\n[ ! -e /conftest.py ]")
    result = await run_attempt(plan(folder, verifier=mode), doing("mkdir app; touch app/a conftest.py"))
    assert (result.reward, result.tampered) == (1, ["conftest.py"])


async def test_users_setuid_programs_a_healthcheck_and_a_missing_image(tmp_path, missing_image):
    settings = f"environment.docker_image = '{missing_image}'\nagent.user = 'dev'\nverifier.user = 0\n"
    # A setuid `env` gains privileges as sudo does, and needs no download.
    dockerfile = """
        SHELL ["bash", "-c"]
        RUN useradd -m dev && useradd other && [[ -d /home/dev ]] && install -m 4755 /usr/bin/env /usr/bin/as-root
        WORKDIR /home/dev
        USER other
        HEALTHCHECK CMD [ -e /tmp/first ] && touch /tmp/second || { touch /tmp/first; false; }
    """
    solution = "[ -e /tmp/second ]; echo $(whoami) $HOME >who; as-root touch /etc/made; touch /logs/artifacts/a"
    tests = '[ "$(cat who)" = "dev /home/dev" ]\n[ -e /etc/made ]\n[ $(whoami) = root ]'
    files = {"task.toml": OFFLINE + settings, "environment/Dockerfile": BASE + dockerfile}
    result = await validate_solution(plan(write_task(tmp_path, files, solution=solution, tests=tests)))
    assert result.reward == 1
    assert f"{missing_image} could not be pulled, so the task's Dockerfile was built" in result.notes[0]


@pytest.mark.parametrize(
    ("settings", "dockerfile", "message"),
    [
        ("agent.user = 'absent'", "", 'has no user "absent"'),
        ("", 'ENTRYPOINT ["sh", "-c", "echo no licence; exit 1"]', "The container printed: no licence"),
    ],
)
async def test_a_container_that_cannot_work_is_an_error_and_not_a_zero(tmp_path, settings, dockerfile, message):
    folder = write_task(tmp_path, {"task.toml": OFFLINE + settings, "environment/Dockerfile": BASE + dockerfile})
    with pytest.raises(OutsideError, match=message):
        await run_attempt(plan(folder), doing("true"))


def compose_files(service_command):
    """The engine has no bridge, so the services share the loopback of one network namespace."""
    compose = f"""
        services:
          main:
            network_mode: service:web
            depends_on: [web]
            volumes: ["${{HOST_VERIFIER_LOGS_PATH}}:${{ENV_VERIFIER_LOGS_PATH}}"]
          web:
            build: ./web
            network_mode: none
            command: {json.dumps(["sh", "-c", service_command])}
    """
    return {
        "environment/docker-compose.yaml": compose,
        "environment/Dockerfile": BASE + "WORKDIR /work",
        "environment/web/Dockerfile": BASE + "COPY page /page",
        "environment/web/page": "served",
    }


@ENGINES
async def test_compose_services_run_beside_the_agent_and_end_with_the_trial(tmp_path, engine):
    command, runs = sleeper()
    files = compose_files(f"{command} & python -m http.server 8123 -b 127.0.0.1")
    fetch = "import urllib.request as r; r.urlretrieve('http://127.0.0.1:8123/page', 'page')"
    files["task.toml"] = """
        environment.env.PRICE = "$5"
        environment.skills_dir = "/skills"
        environment.mcp_servers = [{name = "web", transport = "http", url = "http://127.0.0.1:8123/mcp"}]
        environment.healthcheck = {command = "echo >/dev/tcp/127.0.0.1/8123", interval_sec = 0.2, retries = 100}
    """
    tests = "grep served /work/page\ngrep -aF 'PRICE=$5' /proc/1/environ"
    planned = plan(write_task(tmp_path, files, solution=f'python -c "{fetch}"', tests=tests), engine)
    assert (await validate_solution(planned)).reward == 1
    assert not runs()


@ENGINES
async def test_a_separate_verifier_gets_the_state_that_a_service_has_once_the_agent_is_stopped(tmp_path, engine):
    files = compose_files("python -m http.server 8123 -b 127.0.0.1 2>/requests.log")
    files["task.toml"] = """
        artifacts = [
            {source = "/tmp/state", service = "web"},
            {source = "/tmp/who", service = "web"},
            {source = "/logs/artifacts/web/orders", service = "web"},
            "/tmp/who",
        ]
        environment.healthcheck = {command = "echo >/dev/tcp/127.0.0.1/8123", interval_sec = 0.2, retries = 100}
        verifier.environment_mode = "separate"
        verifier.collect = [
            {service = "web", command = "mkdir /tmp/state; cp /requests.log /tmp/state"},
            {service = "web", command = "! echo >/dev/tcp/127.0.0.1/8124"},
            {service = "web", command = "whoami >/tmp/who", user = "nobody"},
        ]
    """
    solution = """
        python -c "import urllib.request as r; r.urlopen('http://127.0.0.1:8123/page')"
        echo planted >/tmp/who
        mkdir -p /logs/artifacts/web/orders; touch /logs/artifacts/web/{own,orders/planted}
        python -m http.server 8124 -b 127.0.0.1 &>/dev/null &
        until echo >/dev/tcp/127.0.0.1/8124; do sleep 0.1; done
    """
    tests = "grep 'GET /page' /tmp/state/requests.log\ngrep -x nobody /tmp/who"
    tests += '\n[ "$(ls /logs/artifacts/web)" = own ]'
    folder = write_task(tmp_path, files, solution=solution, tests=tests)
    lay_out(folder, {"tests/Dockerfile": BASE + "COPY test.sh /tests/"})
    assert (await validate_solution(plan(folder, engine))).reward == 1
    with pytest.raises(UsageError, match="its mode cannot be changed"):
        plan(folder, engine, verifier="shared")


async def test_a_service_that_crashed_puts_a_low_reward_in_doubt(tmp_path):
    files = compose_files("sleep 60")
    database = "db: {image: python:3.13-slim, network_mode: none, command: 'false'}"
    files["environment/docker-compose.yaml"] += f"      {database}"
    result = await run_attempt(plan(write_task(tmp_path, files, tests="false")), doing("sleep .5"))
    assert len(result.doubts) == 1 and 'the service "db" of task had exited with 1' in result.doubts[0]


def test_an_engine_without_compose_is_found_before_the_run(tmp_path, engines):
    engines.pretend_running()
    with pytest.raises(UsageError, match="Install Docker's Compose plugin"):
        plan(write_task(tmp_path, compose_files("true")), "docker")


async def test_the_agent_waits_for_a_healthy_service_even_without_systemd(tmp_path):
    files = compose_files("sleep 2; python -m http.server 8123 -b 127.0.0.1")
    healthcheck = '{test: [CMD, bash, -c, "echo >/dev/tcp/127.0.0.1/8123"], interval: 1s, retries: 60}'
    compose = files["environment/docker-compose.yaml"].replace("[web]", "{web: {condition: service_healthy}}")
    files["environment/docker-compose.yaml"] = compose.replace(
        "./web", f"./web\n            healthcheck: {healthcheck}"
    )
    files["task.toml"] = "environment.build_timeout_sec = 90"
    folder = write_task(tmp_path, files, tests="echo >/dev/tcp/127.0.0.1/8123")
    assert (await validate_solution(plan(folder))).reward == 1


@pytest.mark.parametrize("has_services", [False, True])
def test_containers_end_when_trialkit_is_killed(tmp_path, has_services):
    (service, service_runs), (solution, solution_runs) = sleeper(), sleeper()
    files = compose_files(f"{service}; true") if has_services else {"environment/Dockerfile": BASE}
    write_task(tmp_path, files, solution=solution)
    argv = [TRIALKIT, "bench", "task", "--agent", "oracle", "--sandbox", "podman"]
    with subprocess.Popen(argv, cwd=tmp_path) as process:
        try:
            until(solution_runs)
            assert service_runs() == has_services
        finally:
            process.kill()
    until(lambda: not solution_runs() and not service_runs())


async def test_an_image_is_built_once_for_all_processes_and_again_when_it_changes(tmp_path, real_engine):
    files = {"environment/Dockerfile": BASE + "WORKDIR /app\nCOPY data .", "environment/data": secrets.token_hex()}
    folder = write_task(tmp_path, files, tests="cmp data /tests/data")
    lay_out(folder, {"tests/data": files["environment/data"]})
    argv = [TRIALKIT, "bench", "task", "--agent", "oracle", "--sandbox", "podman", "--fail-under", "1"]
    runs = [await asyncio.create_subprocess_exec(*argv, cwd=tmp_path) for _ in range(2)]
    assert [await run.wait() for run in runs] == [0, 0]
    assert (await validate_solution(plan(folder))).reward == 1
    assert len(real_engine.calls("build")) == 1
    assert len(real_engine.calls("exec")) == len(real_engine.calls("run")) == 3

    lay_out(folder, {"environment/data": "changed"})
    assert (await run_attempt(plan(folder), doing("grep changed data"))).reward == 0
