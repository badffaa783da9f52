"""Whose fault is it when the tests lack something?"""

import pytest
from support.benchmarks import greeting
from support.sandboxes import lay_out

from trialkit.errors import OutsideError
from trialkit.tasks.attempt import run_attempt
from trialkit.tasks.broken_tests import BrokenTestsCheck, doubt_failed_setup
from trialkit.tasks.discovery import find_tasks
from trialkit.tasks.plan import plan_task
from trialkit.tasks.results import AttemptResult, StepResult
from trialkit.tasks.symptoms import find_symptoms
from trialkit.tasks.validation import validate_solution

pytestmark = pytest.mark.slow
NO_PYTEST = "python3 -S -m pytest"


async def grade(folder, instruction, tests, work="true", files=None):
    script = f"#!/bin/bash\n{tests}\necho $((! $?)) >/logs/verifier/reward.txt"
    lay_out(folder, {"task.toml": "", "instruction.md": instruction, "tests/test.sh": script} | (files or {}))
    plan = plan_task(*find_tasks([folder]), "bubblewrap")
    result = await run_attempt(plan, lambda instruction, sandbox: sandbox.run(work))
    await BrokenTestsCheck(plan).require_tests_ran(result)
    return result.reward


@pytest.mark.parametrize(
    ("instruction", "tests", "evidence"),
    [
        ("Make bats pass.", "bats /tests", "bats: command not found"),
        ("Go. Do not install bats.", "sh -c bats", "bats: not found"),
        ("Install figlet.", "checker", "checker: command not found"),
        ("Make pytest pass.", NO_PYTEST, "No module named pytest"),
        ("Use numpy in calc.py.", "python3 -Sc 'import numpy, calc'", "No module named 'numpy'"),
        ("Write calc.py.", "python3 -c 'import golden_kit'", "No module named 'golden_kit'"),
        ("Go.", "/usr/bin/env julia /tests/a.jl", "julia"),
        ("Go.", "/opt/venv/bin/python /tests/a.py", "/opt/venv/bin/python"),
        ("Go.", "python3 /tests/forgotten.py", "/tests/forgotten.py"),
        ("Go.", "echo 'E: Unable to locate package x'; false", "Unable to locate"),
        ("Go.", "checker >/logs/verifier/out.txt 2>&1", "checker: command not found"),
        ("Go.", "bats /tests >/dev/null 2>&1", "bats: command not found"),
        ("Go.", "[ -e done ] && PYTHONPATH=. python3 -c 'import golden_kit'", "golden_kit"),
        ("Go.", "[ -e done ] && bats /tests", "bats: command not found"),
    ],
)
async def test_tests_that_cannot_run_are_the_tasks_fault(tmp_path, instruction, tests, evidence):
    with pytest.raises(OutsideError, match="cannot run, even on an untouched workspace") as error:
        await grade(tmp_path, instruction, tests, "touch done")
    assert error.value.source == "task" and evidence in str(error.value)


@pytest.mark.parametrize(
    ("instruction", "tests", "work"),
    [
        ("Write calc.py.", "python3 -c 'import calc'", "true"),
        ("Follow SPEC.md.", "python3 -c 'import ledger'", "true"),
        ("Write a command `wordfreq`.", "wordfreq", "true"),
        ("Install bats, so that it runs.", "bats", "true"),
        ("bats is missing. Please install it.", "bats", "true"),
        ("Make `bats` available as a command.", "bats", "true"),
        ("Fix the environment.", "python3 -Sc 'import numpy'", "true"),
        ("Go.", "PATH=$PWD/bin:$PATH; bats", "rm bin/bats"),
        ("Write calc.py.", "python3 -Sc 'import calc'", "echo 'import numpy' >calc.py"),
        ("Go.", "bash mine.sh", "echo 'echo bash: line 1: pytest: command not found; false' >mine.sh"),
        ("Go.", "bats; echo 'E: Failed to fetch'; echo '1 failed'; false", "true"),
    ],
)
async def test_what_the_agent_broke_or_had_to_provide_is_its_own_failure(tmp_path, instruction, tests, work):
    files = {"environment/SPEC.md": "Write ledger.py.", "environment/bin/bats": "#!/bin/sh\nfalse"}
    assert await grade(tmp_path, instruction, tests, work, files) == 0


async def test_a_reference_solution_is_the_control_if_there_is_one(tmp_path):
    solution = {"solution/solve.sh": "touch unnamed.py"}
    assert await grade(tmp_path / "a", "Go.", "python3 -c 'import unnamed'", files=solution) == 0
    with pytest.raises(OutsideError, match="even after the reference solution"):
        await grade(tmp_path / "b", "Go.", "bats", files=solution)


async def test_a_solution_whose_tests_cannot_download_is_told_about_the_network(tmp_path):
    tests = "echo 'E: Failed to fetch curl.deb'; echo 0 >/logs/verifier/reward.txt"
    with pytest.raises(OutsideError, match="without a network, which --network allows"):
        await validate_solution(plan_task(*find_tasks([greeting(tmp_path, {"tests/test.sh": tests})]), "bubblewrap"))


async def test_a_later_step_is_checked_although_doing_nothing_never_reaches_it(tmp_path):
    files = {"task.toml": "[[steps]]\nname = 'a'\nmin_reward = 1\n[[steps]]\nname = 'b'"}
    files |= {"steps/a/instruction.md": "A", "steps/b/instruction.md": "B"}
    files["steps/b/tests/test.sh"] = "#!/bin/bash\nchecker; echo 0 >/logs/verifier/reward.txt"
    with pytest.raises(OutsideError, match="checker"):
        await grade(tmp_path, "Go.", "[ -e done ]", "touch done", files)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("Error: Cannot find module 'chai'", ("module", "chai")),
        ("E   FileNotFoundError: [Errno 2] No such file or directory: 'node'", ("command", "node")),
        ("pytest: error: unrecognized arguments: --ctrf /logs/a", ("module", "--ctrf")),
        ("bash: /tests/a.py: /usr/bin/python2: bad interpreter: No such file", ("test file", "/tests/a.py")),
        ("ERROR: No matching distribution found for pytest==8", ("install", "")),
        ("curl: (6) Could not resolve host: example.invalid", ("install", "")),
        ("curl: (7) Failed to connect to localhost port 80", None),
        ("Error: Cannot find module './solution'", None),
        ("cat: /app/answer.txt: No such file or directory", None),
        ("SKIPPED could not import 'x': No module named 'x'", None),
    ],
)
def test_symptoms_are_recognised(line, expected):
    assert [(symptom.kind, symptom.name) for symptom in find_symptoms(line)] == ([expected] if expected else [])


@pytest.mark.parametrize(
    ("output", "is_doubted"),
    [
        ("curl: (28) Timed out\n/tests/test.sh: line 9: uvx: command not found", True),
        ("E: Failed to fetch curl.deb", True),
        ("ModuleNotFoundError: No module named 'calc'", False),
    ],
)
def test_a_set_up_that_failed_in_only_one_attempt_is_a_doubt(output, is_doubted):
    step = StepResult(rewards={"reward": 0}, symptoms=tuple(find_symptoms(output)))
    doubt = doubt_failed_setup("calc", AttemptResult(step.rewards, (step,)))
    assert (doubt is not None) == is_doubted
