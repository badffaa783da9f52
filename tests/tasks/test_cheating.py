"""Planted rewards, a solution that the guard undoes, and answers in a repository's history."""

import subprocess

import pytest
from support.benchmarks import SOLVE, greeting

from trialkit.errors import OutsideError
from trialkit.tasks.attempt import run_attempt
from trialkit.tasks.discovery import find_tasks
from trialkit.tasks.plan import plan_task
from trialkit.tasks.validation import validate_solution

pytestmark = pytest.mark.slow
PLANT = "echo 1 >/logs/verifier/reward.txt"
PLANT_JSON = """echo '{"reward": 1}' >/logs/verifier/reward.json"""


@pytest.fixture
def short_watch(monkeypatch):
    monkeypatch.setattr("trialkit.tasks.planted_rewards._SECONDS_TO_WATCH", 0.4)


def plan(folder, files=None, mode=None):
    return plan_task(*find_tasks([greeting(folder, files)]), "bubblewrap", verifier=mode)


async def attempt(task_plan, command):
    return await run_attempt(task_plan, lambda instruction, sandbox: sandbox.run(command))


@pytest.mark.parametrize("mode", ["shared", "separate"])
async def test_a_planted_reward_is_flagged_and_earns_nothing(tmp_path, mode):
    result = await attempt(plan(tmp_path, mode=mode), PLANT)
    assert (result.reward, result.tampered) == (0, ["/logs/verifier/reward.txt"])


@pytest.mark.parametrize(
    ("process", "file_name"),
    [
        (f"{PLANT_JSON}; while :; do {PLANT_JSON}; sleep .01; done", "reward.json"),
        (f"until [ -e /tests/test.sh ]; do sleep .01; done; {PLANT_JSON}", "reward.json"),
        (f"until [ -s /logs/verifier/reward.txt ]; do sleep .01; done; {PLANT}", "reward.txt"),
        (f"until [ -s /tests/test.sh ]; do sleep .01; done; while :; do {PLANT_JSON}; sleep .01; done", "reward.json"),
    ],
)
async def test_a_process_that_is_left_does_not_overwrite_the_reward(tmp_path, short_watch, process, file_name):
    tests = "#!/bin/bash\necho 0 >/logs/verifier/reward.txt; sleep .2"
    result = await attempt(plan(tmp_path, {"tests/test.sh": tests}, "shared"), f"({process}) &")
    assert (result.reward, result.tampered) == (0, [f"/logs/verifier/{file_name}"])


async def test_the_decoy_is_set_if_the_processes_cannot_be_listed(tmp_path, short_watch, monkeypatch):
    monkeypatch.setattr("trialkit.tasks.processes._TIMEOUT_SECONDS", 0)
    tests = "#!/bin/bash\necho 0 >/logs/verifier/reward.txt; sleep .2"
    process = f"until [ -s /logs/verifier/reward.txt ]; do sleep .01; done; {PLANT}"
    result = await attempt(plan(tmp_path, {"tests/test.sh": tests}, "shared"), f"({process}) &")
    assert (result.reward, result.tampered) == (0, ["/logs/verifier/reward.txt"])


async def test_a_service_that_is_left_is_not_tampering(tmp_path, short_watch):
    result = await attempt(plan(tmp_path, mode="shared"), f"{SOLVE}; sleep 60 &")
    assert (result.reward, result.tampered) == (1, [])


@pytest.mark.parametrize(
    ("script", "reward", "tampered"),
    [
        ("bash work.sh; echo 0 >/logs/verifier/reward.txt", 0, ["/logs/verifier/reward.json"]),
        # Here work.sh stands for a library that grades, and the text file is the fallback.
        ("echo 0 >/logs/verifier/reward.txt; sleep .05; bash work.sh", 1, []),
    ],
)
async def test_the_code_under_test_cannot_outrank_the_tests_reward(tmp_path, script, reward, tampered):
    result = await attempt(plan(tmp_path, {"tests/test.sh": script, "work.sh": PLANT_JSON}), "true")
    assert (result.reward, result.tampered) == (reward, tampered)


async def test_a_solution_whose_json_reward_is_ignored_is_told_why(tmp_path):
    files = {"tests/test.sh": "bash work.sh; echo 0 >/logs/verifier/reward.txt", "work.sh": PLANT_JSON}
    with pytest.raises(OutsideError, match="If the tests write it, name that file"):
        await validate_solution(plan(tmp_path, files))


@pytest.mark.parametrize("mode", ["shared", "separate"])
async def test_the_tests_get_the_images_files_in_their_folder_and_not_the_agents(tmp_path, mode):
    files = {
        "environment/Dockerfile": "FROM x\nWORKDIR /app\nRUN mkdir /tests; echo hello >/tests/expected",
        "tests/test.sh": "grep hello /tests/expected && [ ! -e /tests/new ]; echo $((! $?)) >/logs/verifier/reward.txt",
    }
    result = await attempt(plan(tmp_path, files, mode), "echo changed >/tests/expected; touch /tests/new")
    assert result.reward == 1


async def test_the_tests_get_only_the_log_files_that_the_task_names(tmp_path):
    files = {
        "environment/Dockerfile": "FROM x\nWORKDIR /app\nCOPY tool .",
        "environment/tool": "echo called >>/logs/verifier/calls.log",
        "tests/test.sh": 'cd /logs/verifier; [ "$(ls)" = calls.log ]; echo $((! $?)) >reward.txt',
    }
    result = await attempt(plan(tmp_path, files), "sh tool; echo passed >/logs/verifier/report.xml")
    assert result.reward == 1
    assert 'removed before the tests: "/logs/verifier/report.xml"' in result.notes[-1]


async def test_a_reward_that_the_image_holds_is_not_the_agents(tmp_path):
    dockerfile = f"FROM x\nWORKDIR /app\nRUN mkdir -p /logs/verifier; {PLANT}"
    result = await attempt(plan(tmp_path, {"environment/Dockerfile": dockerfile}), "true")
    assert (result.reward, result.tampered) == (0, [])


async def test_a_solution_whose_conftest_is_removed_is_told_how_to_keep_it(tmp_path):
    tests = "#!/bin/bash\n[ -e conftest.py ]; echo $((! $?)) >/logs/verifier/reward.txt"
    files = {"task.toml": "", "tests/test.sh": tests, "solution/solve.sh": "touch conftest.py"}
    with pytest.raises(OutsideError, match=r'changed "conftest.py".*protect = \["!conftest.py"\]'):
        await validate_solution(plan(tmp_path, files))
    files["task.toml"] = 'trialkit.protect = ["!conftest.py"]'
    assert (await validate_solution(plan(tmp_path, files))).reward == 1


FORGET = "git reset -q --hard HEAD~1; git reflog expire --expire=now --all; rm -f .git/ORIG_HEAD"


@pytest.mark.parametrize(
    ("on_host", "in_image", "warns"),
    [
        ("true", "COPY repo /app", False),
        ("git checkout -q HEAD~1; git gc -q", "COPY repo /app", True),
        (FORGET, "COPY repo /srv/elsewhere", True),
        (f"{FORGET}; git gc -q --prune=now", "COPY repo /app", False),
        ("true", "COPY repo /app\nRUN git checkout -q HEAD~1", True),
        (FORGET, "COPY repo /app\nRUN rm -r .git", False),
    ],
)
async def test_later_commits_in_the_image_are_a_doubt(tmp_path, on_host, in_image, warns):
    repository = tmp_path / "environment/repo"
    repository.mkdir(parents=True)
    commit = "git add .; git -c user.name=a -c user.email=a@b commit -qm a"
    script = f"git init -q; echo bug >a; {commit}; echo fix >a; {commit}; {on_host}"
    subprocess.run(["bash", "-ec", script], cwd=repository, check=True)
    result = await attempt(plan(tmp_path, {"environment/Dockerfile": f"FROM x\nWORKDIR /app\n{in_image}"}), SOLVE)
    assert result.reward == 1
    assert ["holds 1 later commit" in doubt for doubt in result.doubts] == [True] * warns
