import asyncio
from pathlib import Path

import pytest
from support.sandboxes import LONGER, attached, lay_out, sleeper
from support.stepping import step

from trialkit.errors import OutsideError, UsageError
from trialkit.tasks.attempt import run_attempt
from trialkit.tasks.discovery import find_tasks
from trialkit.tasks.plan import plan_task
from trialkit.tasks.validation import validate_solution
from trialkit.tracing.state import current_step

EXAMPLES = Path(__file__).parents[2] / "examples/tasks"
MODES = pytest.mark.parametrize("mode", ["separate", "shared"])
SOLVE = "echo 42 >answer"


def rewarding(condition):
    return f"#!/bin/bash\nif {condition}; then echo 1; else echo 0; fi >/logs/verifier/reward.txt\n"


def doing(*commands):
    """An agent that runs one command at each step, and notes what it saw."""

    async def work(instruction, sandbox):
        work.saw.append((await sandbox.run(commands[len(work.saw) % len(commands)])).output)

    work.saw = []
    return work


@pytest.fixture
def planned(tmp_path):
    def plan(files=None, mode=None, backend="bubblewrap", **options):
        usual = {"instruction.md": "Answer.", "tests/expected": "42\n", "solution/solve.sh": SOLVE}
        usual["tests/test.sh"] = rewarding("cmp -s answer /tests/expected")
        [task] = find_tasks([lay_out(tmp_path / "task", usual | (files or {}))])
        return plan_task(task, backend, verifier=mode, options=options)

    return plan


@pytest.mark.parametrize(("name", "backend"), [("merge-bookings", "folder"), ("fix-pagination", "docker")])
async def test_other_backends_grade_alike(request, name, backend):
    if backend == "docker":
        request.getfixturevalue("real_engine")
    plan = plan_task(*find_tasks([EXAMPLES / name]), backend)
    assert ((await validate_solution(plan)).reward, (await run_attempt(plan, doing("true"))).reward) == (1, 0)


@MODES
async def test_the_agent_finds_no_tests_solution_history_store_or_keys(planned, mode, monkeypatch, tmp_path):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-made-up")
    plan = planned({".git/HEAD": "later", ".trialkit/store.db": "", ".env": "KEY=sk-made-up"}, mode)
    work = doing(
        f"ls -A; ls -d /tests /solution {tmp_path} 2>/dev/null; grep -sc sk-made-up /proc/*/environ | grep -v :0"
    )
    await run_attempt(plan, work)
    assert work.saw == ["instruction.md\n"]


async def test_nothing_outside_the_workspace_reaches_a_separate_verifier(planned, overlays):
    plan = planned({"environment/Dockerfile": "FROM x\nWORKDIR /app"}, "separate")
    command, runs = sleeper()
    reward = "echo 1 >/logs/verifier/reward.txt; echo '{\"reward\": 1}' >/logs/verifier/reward.json"
    work = doing(f"{reward}; ln -s /bin/true /usr/local/bin/cmp; (while :; do {reward}; sleep .01; done) & {command} &")
    assert (await run_attempt(plan, work)).reward == 0
    assert work.saw == [""] and not runs()
    assert (await run_attempt(plan, doing(f"{SOLVE}; ln -s /bin/false /usr/local/bin/cmp"))).reward == 1


async def test_a_harbor_task_shares_its_sandbox_unless_told_otherwise(planned):
    files = {"task.toml": "", "tests/test.sh": rewarding("[ -e /opt/made ] && [ ! -e /tests/planted ]")}
    work = doing("mkdir /opt /tests; touch /opt/made /tests/planted; echo '{\"a\": 9}' >/logs/verifier/reward.json")
    assert (await run_attempt(planned(files), work)).rewards == {"reward": 1}
    assert (await run_attempt(planned(files, "separate"), work)).rewards == {"reward": 0}


@MODES
async def test_protected_files_are_put_back_and_flagged(planned, mode):
    state = "cat conftest.py data/rule kept/rule; ls -A . src lib/site-packages; " + rewarding("true")
    files = {"task.toml": "trialkit.protect = ['data/', 'kept/']", "tests/test.sh": state}
    files |= {"environment/conftest.py": "a", "environment/data/rule": "b", "environment/kept/rule": "c"}
    work = doing(
        "echo x >conftest.py; rm -r data; mkdir -p fake src lib/site-packages; echo x >fake/rule; ln -s fake data;"
        "rm kept/rule; touch pytest.py src/sitecustomize.py src/mine.py lib/site-packages/conftest.py"
    )
    with step() as running:
        outcome = await run_attempt(planned(files, mode), work)
    assert outcome.tampered == ["conftest.py", "data/rule", "kept/rule", "pytest.py", "src/sitecustomize.py"]
    assert running.outputs["tampered"].value == outcome.tampered
    listed = ".: conftest.py data fake kept lib src lib/site-packages: conftest.py src: mine.py"
    assert outcome.steps[0].log.split() == f"abc{listed}".split()


@MODES
@pytest.mark.parametrize(
    "link", ["ln -s /tests/expected", "ln -s ../tests/expected", "ln -s /usr u; ln -s u/../tests/expected"]
)
async def test_a_link_to_the_hidden_answer_earns_nothing(planned, mode, link):
    outcome = await run_attempt(planned(mode=mode), doing(f"{link} answer; mkfifo pipe; ln -s instruction.md fine"))
    assert (outcome.reward, outcome.tampered) == (0, ["answer"])


async def test_what_an_agent_left_when_its_time_ran_out_is_graded(planned):
    async def slow(instruction, sandbox):
        await sandbox.write("answer", "42\n")
        await sandbox.run("sleep 99")

    outcome = await run_attempt(planned({"task.toml": "agent.timeout_sec = 0.2"}), slow)
    assert (outcome.reward, outcome.steps[0].timed_out) == (1, True)


async def test_time_that_trialkit_makes_an_agent_wait_is_not_the_agents(planned):
    async def throttled(instruction, sandbox):
        with current_step().paused():
            await asyncio.sleep(seconds * 1.5)

    with step():
        for seconds in LONGER[:3]:
            if not (timed_out := (await run_attempt(planned({}), throttled, timeout=seconds)).steps[0].timed_out):
                break
    assert not timed_out


async def test_an_agents_own_error_is_raised_and_its_workspace_kept(planned, tmp_path):
    async def broken(instruction, sandbox):
        await sandbox.write("half", "done")
        raise TimeoutError("the provider's")

    with pytest.raises(TimeoutError, match="provider"):
        await run_attempt(planned(), broken, keep=tmp_path / "kept")
    assert (tmp_path / "kept/half").read_text() == "done"


async def test_only_failed_workspaces_are_kept(planned, tmp_path):
    await run_attempt(planned(), doing(SOLVE), keep=tmp_path / "right")
    await run_attempt(planned(), doing("echo 41 >answer"), keep=tmp_path / "wrong")
    assert not (tmp_path / "right").exists() and (tmp_path / "wrong/answer").read_text() == "41\n"


async def test_json_wins_over_text_and_the_exit_code_is_ignored(planned):
    script = 'cd /logs/verifier; echo 0 >reward.txt; echo \'{"a": 1, "b": 0.5}\' >reward.json; exit 9'
    outcome = await run_attempt(planned({"tests/test.sh": script}), doing("true"))
    assert (outcome.rewards, outcome.reward) == ({"a": 1, "b": 0.5}, 0.75)


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ("echo why", r"wrote neither.*\nwhy"),
        (": >reward.txt", "not a finite number"),
        ("echo nan >reward.txt", "not a finite number"),
        ('echo \'{"a": "1"}\' >reward.json; echo 1 >reward.txt', "not a flat object"),
        ("echo '{\"a\": 1e999}' >reward.json", "not a flat object"),
        ("echo {} >reward.json", "not a flat object"),
        ("mkfifo reward.txt", "cannot be read"),
        ("echo 0 >reward.txt; sleep 99", "did not end within"),
    ],
)
async def test_no_readable_reward_is_an_error_of_the_task(planned, script, message):
    limit = "verifier.timeout_sec = 0.2" if "sleep" in script else ""
    with pytest.raises(OutsideError, match=message) as raised:
        await run_attempt(planned({"task.toml": limit, "tests/test.sh": f"cd /logs/verifier; {script}"}), doing("true"))
    assert raised.value.source == "task"


async def test_a_solution_that_scores_nothing_is_an_error_of_the_task(planned):
    with pytest.raises(
        OutsideError, match=r"of task scores 0: solve.sh exited with 7.\nsolve.sh printed: why"
    ) as raised:
        await validate_solution(planned({"solution/solve.sh": "echo why; exit 7"}))
    assert raised.value.source == "task"


async def test_scripts_saved_on_windows_work(planned):
    files = {"tests/test.sh": rewarding("cmp -s answer /tests/expected"), "solution/solve.sh": SOLVE + "\n"}
    saved = {name: b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode() for name, text in files.items()}
    assert (await validate_solution(planned(saved))).reward == 1


async def test_a_workspace_too_large_to_hand_over_is_an_error_and_not_a_zero(planned):
    with pytest.raises(OutsideError, match=r"over 1 MB.*at big"):
        await run_attempt(planned(snapshot_mb=1), doing(f"{SOLVE}; truncate -s 2M big"))
    assert (await run_attempt(planned(mode="shared", snapshot_mb=1), doing(f"{SOLVE}; truncate -s 2M big"))).reward == 1


async def test_a_task_with_no_tests_is_unscored_and_has_its_diff():
    with step() as running:
        outcome = await run_attempt(plan_task(*find_tasks(["Write the answer."])), doing(SOLVE))
    assert outcome.rewards is None and "+42\n" in outcome.diff
    assert attached(running, "workspace.diff") == outcome.diff


async def test_the_verifiers_commands_are_not_the_agents(planned):
    with step() as running:
        await run_attempt(planned(), doing(SOLVE))
    commands = [(span.input, span.purpose) for span in running.spans.values() if span.kind == "command"]
    assert commands == [(SOLVE, "system"), ("/tests/test.sh", "judge")]


async def test_what_the_agent_deleted_is_gone_for_the_verifier(planned):
    files = {
        "environment/Dockerfile": "FROM x\nWORKDIR /srv\nRUN touch old",
        "tests/test.sh": rewarding("[ ! -e old ]"),
    }
    plan = planned(files, "separate")
    assert [(await run_attempt(plan, doing(command))).reward for command in ("true", "rm old")] == [0, 1]


async def test_a_verifier_with_its_own_image_gets_the_listed_artifacts(planned, monkeypatch):
    monkeypatch.setenv("GRADER_KEY", "made-up")
    config = """
        artifacts = ["/opt/result", { source = "out", exclude = ["*.tmp"] }, "/never/made"]
        verifier = { environment_mode = "separate", env = { KEY = "${GRADER_KEY}", LEVEL = "${UNSET_LEVEL:-low}" } }
    """
    script = "echo $KEY $LEVEL; find /opt /app /logs/artifacts /built -type f; " + rewarding("true")
    image = "FROM x\nRUN touch /built\nCOPY . /tests/"
    plan = planned({"task.toml": config, "tests/Dockerfile": image, "tests/test.sh": script})
    work = doing("mkdir /opt out; touch /opt/result /opt/other out/a out/b.tmp c /logs/artifacts/d; echo $KEY")
    log = (await run_attempt(plan, work)).steps[0].log
    assert log.split() == ["made-up", "low", "/opt/result", "/app/out/a", "/logs/artifacts/d", "/built"]
    assert work.saw == ["\n"] and "made-up" not in repr(plan.task)


def stepped(config=""):
    files = {"task.toml": f"{config}\n[[steps]]\nname = 'a'\nmin_reward = 1\n[[steps]]\nname = 'b'"}
    files |= {f"steps/{name}/instruction.md": name for name in "ab"}
    files |= {"steps/b/workdir/setup.sh": "echo task >conftest.py", "steps/b/tests/expected": "43\n"}
    return files | {"steps/b/solution/solve.sh": "echo 43 >answer"}


@MODES
async def test_steps_share_a_workspace_and_hide_their_tests(planned, mode):
    plan, work = planned(stepped(), mode), doing(f"{SOLVE}; touch pytest.py", "cat answer conftest.py /tests/* 2>&-")
    outcome = await run_attempt(plan, work)
    assert (outcome.reward, [each.rewards["reward"] for each in outcome.steps]) == (0.5, [1, 0])
    assert work.saw == ["", "42\ntask\n"] and outcome.tampered == ["pytest.py"]
    assert [each.reward for each in await asyncio.gather(validate_solution(plan), validate_solution(plan))] == [1, 1]


async def test_the_final_reward_and_a_step_that_falls_short(planned):
    plan = planned(stepped("multi_step_reward_strategy = 'final'"))
    assert (await run_attempt(plan, doing(SOLVE))).reward == 0
    stopped = await run_attempt(plan, doing("true"))
    assert (stopped.reward, len(stopped.steps), stopped.complete) == (0, 1, False)


async def test_a_healthcheck_is_tried_until_its_retries_are_spent(planned):
    check = "[environment.healthcheck]\ncommand = 'echo >>n; [ $(wc -l <n) = 3 ]'\ninterval_sec = 0\nretries = "
    assert (await run_attempt(planned({"task.toml": check + "3"}), doing(SOLVE))).reward == 1
    with pytest.raises(OutsideError, match="healthcheck failed"):
        await run_attempt(planned({"task.toml": check + "2"}), doing(SOLVE))


@MODES
async def test_a_module_that_would_stand_in_for_pythons_is_removed_unless_it_is_the_tasks(planned, mode):
    files = {"task.toml": "trialkit.protect = ['!token.py']", "instruction.md": "Write statistics.py, using argparse."}
    files |= {"environment/queue.py": "", "tests/test.sh": "cat queue.py; ls *.py; " + rewarding("true")}
    work = doing(
        "mkdir json x.dist-info src; echo edited >queue.py; ln -s src pluggy;"
        "touch argparse.py json/__init__.py x.dist-info/entry_points.txt statistics.py token.py mine.py src/json.py"
    )
    outcome = await run_attempt(planned(files, mode), work)
    assert outcome.tampered == ["argparse.py", "json/__init__.py", "pluggy", "x.dist-info/entry_points.txt"]
    assert outcome.steps[0].log.split() == ["edited", "mine.py", "queue.py", "statistics.py", "token.py"]


@MODES
async def test_a_collect_hook_runs_before_the_tests_and_its_failure_is_never_a_pass(planned, mode):
    hook = "[[verifier.collect]]\ncommand = 'cp draft answer'"
    plan = planned({"task.toml": hook}, mode)
    assert (await run_attempt(plan, doing("echo 42 >draft"))).reward == 1

    failed = await run_attempt(plan, doing("true"))
    assert failed.reward == 0 and 'hook "cp draft answer" in the service "main" exited with 1' in failed.doubts[0]
    with pytest.raises(OutsideError, match="passed, but the collect hook"):
        await run_attempt(plan, doing(SOLVE))
    with pytest.raises(OutsideError, match=r"scores 0.*lost reward after the collect hook"):
        await validate_solution(planned({"task.toml": hook, "solution/solve.sh": "true"}, mode))


def test_a_service_needs_a_compose_file(planned):
    with pytest.raises(UsageError, match='uses the service "db", but there is no environment/docker-compose'):
        planned({"task.toml": 'artifacts = [{source = "/rows", service = "db"}]'})


async def test_an_artifact_that_is_too_large_is_not_taken_for_a_missing_one(planned):
    settings = "artifacts = ['/tmp/answer']\nverifier.environment_mode = 'separate'"
    with pytest.raises(OutsideError, match="Larger than"):
        await run_attempt(planned({"task.toml": settings}, snapshot_mb=1), doing("truncate -s 2M /tmp/answer"))
