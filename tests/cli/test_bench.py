import csv
import json
import os
import sys
from pathlib import Path

import pytest
from support.benchmarks import MODEL, SOLVE, SUBMIT, bash, bench, greeting, solver
from support.programs import EDITS
from support.programs import programs as programs
from support.provider import Fail, Say
from support.sandboxes import engines as engines
from support.sandboxes import lay_out

from trialkit.bench.spec import BenchOptions, resolve_benchmark
from trialkit.config.options import decode_options
from trialkit.config.settings import Settings
from trialkit.errors import UsageError
from trialkit.tasks.discovery import find_tasks
from trialkit.tasks.plan import plan_task

EXAMPLES = Path(__file__).parents[2] / "examples" / "tasks"
OTHER = "openai/gpt-4o"


def by_case(project):
    return {trial["case"]: trial for trial in project.trials()}


def test_the_oracle_solves_the_examples_and_nop_does_not(project):
    summary = bench(project, EXAMPLES, "--agent", "oracle", "--agent", "nop", "--no-prove")
    found = [
        (r["variant"], r["cases"], r["pass_rate"]["mean"], r["scores"]["reward"]["mean"]) for r in summary["results"]
    ]
    assert found == [({"agent": "oracle"}, 5, 1, 1), ({"agent": "nop"}, 5, 0, 0)]
    assert "was not used" in summary["results"][0]["details"]["not honoured"]
    assert "bubblewrap (Dockerfile on the host's system)" in project.cli("show", "last", "word-count").stdout
    assert project.cli("run", "--failed", "--limit", 1, code=0).stdout.startswith("FINISHED  1 failed")
    assert {trial["variant"]["agent"] for trial in project.trials()} == {"nop"}


def test_models_are_compared_with_their_figures_in_workers_and_replayed(project, provider):
    greeting(project.root / "tasks/a")
    provider.answer = lambda seen: solver(SOLVE if seen.body["model"] == "gpt-4o" else "false")(seen)
    words = f"tasks --model {MODEL} --model {OTHER} --effort low --repeats 2 --keep-sandboxes failed".split()
    summary = bench(project, *words, "--workers", 2, "--cache", "use")
    assert [(r["variant"]["model"], r["pass_rate"]["mean"]) for r in summary["results"]] == [(MODEL, 0), (OTHER, 1)]
    assert {seen.body["reasoning_effort"] for seen in provider.requests} == {"low"}
    rows = list(csv.DictReader(project.cli("trials", "--format", "csv").stdout.splitlines()))
    expected = {"outputs.stop": "submitted", "metrics.steps": "2.0", "metrics.commands": "1.0", "status": "failed"}
    expected |= {"outputs.failed_commands": "1", "outputs.retries": "0", "outputs.format_errors": "0"}
    expected |= {"outputs.context_tokens": "15", "usage.input_tokens": "20", "cost.source": "estimated"}
    assert expected.items() <= rows[0].items() and rows[0]["outputs.cost"].startswith("~$")
    report = (project.root / ".trialkit/runs" / summary["run"] / "report.html").read_text()
    assert OTHER in report and "own seconds" in report
    kept = {path.name for path in (project.root / ".trialkit/runs" / summary["run"] / "sandboxes").iterdir()}
    assert kept == {row["id"] for row in rows if row["status"] == "failed"}
    ranked = json.loads(project.cli("compare", "--by", "model", "--json").stdout)
    assert [abs(each["diff"]) for each in ranked["comparisons"] if each["measure"] == "reward"] == [1]
    replayed = bench(project, *words, "--cache", "only", "--fail-under", 0.5, code=1)
    assert len(provider.requests) == 8 and replayed["results"][1]["usage"]["cached_calls"] == 4
    (project.root / "tasks").rename(project.root / "gone")
    rescored = json.loads(project.cli("rescore", summary["run"], "--json", code=0).stdout)
    assert [result["scores"]["reward"]["mean"] for result in rescored["results"]] == [0, 1]


def test_a_budget_stops_it_and_a_resume_finishes_it_unless_a_task_changed(project, provider):
    for name in "abc":
        greeting(project.root / "tasks" / name)
    provider.answer = lambda seen: Say(tools=[*bash(SOLVE).tools, *SUBMIT.tools], input=1_000_000)  # $0.15
    words = ["tasks", "--model", MODEL, "-j", 1, "--output", "out"]
    first = bench(project, *words, "--budget", 0.1, code=3)
    assert first["results"][0]["counts"]["cancelled"] == 2
    assert "--max-steps" in project.cli("bench", *words, "--resume", "--max-steps", 2, code=2).stderr
    extra = project.write("tasks/c/extra.txt", "new")
    assert "its cases" in project.cli("run", "--resume", code=2).stderr
    extra.unlink()
    assert project.run("--resume", "--budget", 0.25, code=3)["results"][0]["counts"]["passed"] == 2
    last = bench(project, *words, "--resume", "--budget", 9)
    assert (last["run"], last["results"][0]["counts"]["passed"], len(provider.requests)) == (first["run"], 3, 3)
    assert first["run"] in (project.root / "out" / first["run"] / "report.html").read_text()
    assert json.loads((project.root / "out" / first["run"] / "summary.json").read_text())["status"] == "passed"


def test_a_comparison_with_an_earlier_run_says_that_backends_and_limits_differ(project):
    project.write("p/bench.toml", "instruction = 'Go.'\nverify = 'test -e done'\nsolution = 'solution'")
    project.write("p/solution/solve.sh", "touch done")
    earlier = bench(project, "p", "--agent", "oracle", "--sandbox", "bubblewrap")["run"]
    words = ["p", "--agent", "nop", "--sandbox", "folder", "--max-steps", 3, "--verifier", "shared", "--base", earlier]
    later = bench(project, *words, "--fail-on", "regression", "--no-confirm", code=1)["compare"]
    assert later["comparisons"][0]["cases"]["regressed"] == 1
    for line in ("(the host's system) → folder", "--max-steps: 40 → 3", "--verifier: the default → shared"):
        assert line in str(later["differed"])


def test_all_selected_tasks_are_proved_before_a_model_is_called(project, provider):
    greeting(project.root / "tasks/a")
    greeting(project.root / "tasks/b", {"solution/solve.sh": None})
    greeting(project.root / "tasks/y", {"solution/solve.sh": "exit 7"})
    greeting(project.root / "tasks/z", {"solution/solve.sh": "sleep 999"})
    log, before = project.root / "stderr", []
    provider.answer = lambda seen: before.append(log.read_text()) or SUBMIT
    with log.open("w") as stderr:
        project.cli("bench", "tasks", "--model", MODEL, "-j", 1, "--limit", 3, stderr=stderr, code=3)
    assert (
        len(before) == 2 and "Proving 3 tasks" in before[0] and "the tests of b can pass" in before[0].replace('"', "")
    )
    assert "No model will attempt y: the reference solution of y scores 0: solve.sh exited with 7" in before[0]


def test_work_that_cannot_be_graded_gets_no_second_chance(project, provider):
    runs_it = "#!/bin/bash\nset -e; bash greeting.sh; echo 1 > /logs/verifier/reward.txt"
    greeting(project.root / "a", {"tests/test.sh": runs_it, "solution/solve.sh": "touch greeting.sh"})
    provider.script(bash("echo exit 1 > greeting.sh"), SUBMIT, bash("touch greeting.sh"), SUBMIT)
    bench(project, "a", "--model", MODEL, code=3)
    (trial,) = project.trials()
    assert (trial["status"], trial["error_source"], len(provider.requests)) == ("errored", "task", 2)


def test_a_verify_command_that_is_not_installed_is_no_zero_and_a_step_that_falls_short_is_no_pass(project):
    commands = {"absent": "no-such-runner -q", "module": "python3 -IS -m pytest", "unwritten": "./mine.sh"}
    commands |= {"unwritten-too": "bash mine.sh", "wrong": "bash theirs.sh"}
    for name, command in commands.items():
        project.write(f"tasks/{name}/bench.toml", f"instruction = 'Go.'\nverify = '{command}'\nworkspace = '.'")
    project.write("tasks/wrong/theirs.sh", "no-such-tool")
    test = """#!/bin/bash\necho '{"reward": 1, "style": 0}' > /logs/verifier/reward.json"""
    steps = "[[steps]]\nname = 'a'\nmin_reward = {style = 1}\n[[steps]]\nname = 'b'"
    files = {"task.toml": steps, "tests/test.sh": test, "steps/a/instruction.md": "A", "steps/b/instruction.md": "B"}
    lay_out(project.root / "tasks/z", files)
    bench(project, "tasks", "--agent", "nop", code=3)
    trials = project.trials()
    assert [trial["status"] for trial in trials] == ["errored"] * 2 + ["failed"] * 4
    assert "min_reward" in trials[-1]["reason"]


def test_a_real_program_is_benchmarked(project, provider, programs):
    which = list(EDITS)[1]
    (agent, model), replies = which.split(), EDITS[which]
    greeting(project.root / "a", {"greeting.txt": "helo\n"})
    provider.script(*replies)
    project.env["PATH"] = programs + os.pathsep + os.environ["PATH"]
    (result,) = bench(project, "a", "--agent", agent, "--model", model, "--fail-under", 1)["results"]
    assert (result["usage"]["calls"], result["usage"]["input_tokens"]) == (len(replies), 10 * len(replies))
    assert result["variant"] == {"agent": agent, "model": model} and result["details"]["stopped"] == "submitted 1"


def test_a_provider_that_fails_a_program_part_way_is_not_the_models_zero(project, provider):
    greeting(project.root / "a")
    body = """'{"model": "m", "messages": [{"role": "user", "content": "hi"}]}'"""
    call = f'curl -sf "$OPENAI_BASE_URL/chat/completions" -H "x-api-key: $OPENAI_API_KEY" -d {body}'
    provider.script("hello")
    provider.answer = lambda seen: Fail(503)
    bench(project, "a", "--agent", f"command:{call} && {call}", "--model", MODEL, "--retries", 0, code=3)
    (trial,) = project.trials()
    assert (trial["status"], trial["error_source"], trial["outputs"]["stop"]) == (
        "errored",
        "provider",
        "provider error",
    )


def test_faults_of_tasks_are_errors_and_cost_nothing(project, provider):
    tasks, reward = project.root / "tasks", "#!/bin/bash\necho '{}' > /logs/verifier/reward.json".format
    greeting(tasks / "broken", {"solution/solve.sh": "true"})
    greeting(tasks / "big", {"tests/test.sh": reward('{"a": 1.5, "b": 0}')})
    greeting(tasks / "done", {"greeting.txt": "hello\n"})
    greeting(tasks / "idle", {"greeting.txt": "hello\n", "solution/solve.sh": None})
    greeting(tasks / "half", {"tests/test.sh": reward('{"reward": 0.5, "seconds": 35}')})
    greeting(tasks / "untested", {"tests/test.sh": None})
    greeting(tasks / "hooked", {"protect.txt": ""})
    provider.answer = lambda seen: solver(f"{SOLVE}; touch conftest.py")(seen)
    summary = bench(project, "tasks", "--model", MODEL, code=3)
    trials = by_case(project)
    submitted = {case for case, trial in trials.items() if trial["scores"].pop("submitted", None)}
    assert submitted == {"big", "idle", "half", "untested", "hooked"}
    assert {case: (trial["status"], trial["error_source"], trial["scores"]) for case, trial in trials.items()} == {
        "broken": ("errored", "task", {}),
        "big": ("errored", "scorer", {}),
        "done": ("errored", "task", {}),
        "idle": ("passed", None, {"reward": 1}),
        "half": ("failed", None, {"reward": 0.5}),
        "untested": ("unscored", None, {}),
        "hooked": ("passed", None, {"reward": 1}),
    }
    assert not any(f"({name})" in str(seen.body) for seen in provider.requests for name in ("broken", "done"))
    assert summary["results"][0]["details"]["stopped"] == "submitted 5, not attempted 2"
    assert "pass with no work done" in trials["done"]["error"]
    assert "idle pass with no work done" in summary["results"][0]["details"]["in doubt"]
    assert trials["half"]["metrics"]["reward.seconds"] == 35 and "only 0.5" in trials["half"]["output"]["doubts"][0]
    assert trials["hooked"]["outputs"]["tampered"] == ["conftest.py"]
    assert "conftest.py" in summary["results"][0]["details"]["tampered"]
    unproved = ["tasks/broken", "tasks/done", "tasks/half", "--no-prove"]
    bench(project, *unproved, "--model", MODEL, "--pass-at", 0.5, "--fail-under", 1)


def test_the_verdict_stands_if_the_report_cannot_be_written(project):
    project.write("p/bench.toml", "instruction = 'Go.'\nverify = 'true'")
    summary = bench(project, "p", "--agent", "nop", "-o", "out")
    (report := project.root / "out" / summary["run"] / "report.html").unlink()
    report.mkdir()
    assert "report was not written" in project.cli("bench", "--retry-errors", "--quiet", code=0).stderr


def test_tests_can_use_the_packages_of_this_python(project):
    script = "#!/bin/bash\npytest -p no:cacheprovider /tests; echo $((! $?)) > /logs/verifier/reward.txt"
    files = {"task.toml": "verifier.environment_mode = 'separate'", "environment/Dockerfile": "FROM x\nWORKDIR /app"}
    files |= {"tests/Dockerfile": "FROM x\nCOPY --from=tools /uv /bin/uv", "tests/test.sh": script}
    files["tests/test_it.py"] = f"import sys\ndef test(): assert sys.prefix == {sys.prefix!r} and open('greeting.txt')"
    files["tests/pytest.ini"] = "[pytest]\naddopts = --disable-plugin-autoload"
    greeting(project.root / "a", files)
    bench(project, "a", "--agent", "oracle", "--python", "current", "--fail-under", 1)


def test_each_stop_is_told_apart_and_what_was_left_is_graded(project, provider):
    replies = {
        "steps": bash(SOLVE),
        "chat": Say("Hello."),
        "down": Fail(503),
        "wrong": Fail(400, "no such option"),
        "full": Fail(400, "prompt is too long"),
    }
    for name in replies:
        greeting(project.root / "tasks" / name)
    provider.answer = lambda seen: next(reply for name, reply in replies.items() if f"({name})" in str(seen.body))
    bench(project, "tasks", "--model", MODEL, "--max-steps", 4, "--retries", 0, code=3)
    assert {case: (trial["outputs"]["stop"], trial["status"]) for case, trial in by_case(project).items()} == {
        "steps": ("step limit", "passed"),
        "chat": ("format errors", "failed"),
        "down": ("provider error", "errored"),
        "wrong": ("request error", "errored"),
        "full": ("context window", "failed"),
    }


def test_the_time_limit_is_the_agents_alone(project, provider):
    slow = "#!/bin/bash\nsleep 0.5; test -e given.txt && echo 1 > /logs/verifier/reward.txt"
    greeting(project.root / "slow", {"tests/test.sh": slow, "given.txt": "", "solution/solve.sh": None})
    provider.answer = lambda seen: bash("sleep 99")
    project.env["TRIALKIT_TIMEOUT"] = "0.3"
    bench(project, "slow", "--model", MODEL, "--no-prove")
    assert [(trial["outputs"]["stop"], trial["status"]) for trial in project.trials()] == [("time limit", "passed")]


def test_a_project_file_gives_defaults_that_flags_outrank(project, provider):
    settings = f"instruction = 'Go.'\nverify = 'true'\nmodels = ['{MODEL}']\nefforts = ['low', 'high']\nrepeats = 2\n"
    project.write("p/bench.toml", settings + "output = 'results'\nlimits.steps = 1")
    provider.answer = lambda seen: bash("true")
    summary = bench(project, "p")
    assert [(r["variant"]["effort"], r["usage"]["calls"]) for r in summary["results"]] == [("low", 2), ("high", 2)]
    assert len((project.root / "p/results" / summary["run"] / "trials.csv").read_text().splitlines()) == 5
    (result,) = bench(project, "p", "--model", OTHER, "--effort", "low", "--repeats", 1, "--max-steps", 3)["results"]
    assert (result["variant"]["model"], result["usage"]["calls"]) == (OTHER, 3)


def test_a_judge_grades_the_diff_of_a_task_with_no_tests(project, provider):
    provider.script(bash(SOLVE), SUBMIT, json.dumps({"reason": "it is there", "verdict": "pass"}))
    (result,) = bench(project, "Write hello to a file, 'quoted\" and all", "--model", MODEL, "--judge", OTHER)[
        "results"
    ]
    assert (result["counts"]["passed"], result["usage"]["calls"], result["judges"]["usage"]["calls"]) == (1, 2, 1)
    assert "+hello" in str(provider.requests[2].body)


def test_a_command_is_an_agent_and_the_verifier_can_be_moved(project, provider):
    greeting(
        project.root / "a", {"tests/test.sh": "#!/bin/bash\ntest -e /tmp/x; echo $((! $?)) > /logs/verifier/reward.txt"}
    )
    words = ["a", "--agent", "command:touch /tmp/x", "--model", MODEL, "--no-prove"]
    assert bench(project, *words, "--verifier", "shared")["results"][0]["pass_rate"]["mean"] == 1


def test_tests_whose_image_needs_an_engine_count_only_once_the_solution_passes_them(project):
    files = {"task.toml": "verifier.environment_mode = 'separate'", "environment/Dockerfile": "FROM x\nWORKDIR /app"}
    files["tests/Dockerfile"] = "FROM x\nCOPY --from=tools /checker /usr/bin/checker\nCOPY . /tests/"
    greeting(project.root / "tasks/plain", files)
    needy = "#!/bin/bash\nchecker; echo $((! $?)) > /logs/verifier/reward.txt"
    greeting(project.root / "tasks/needy", files | {"tests/test.sh": needy})
    bench(project, "tasks", "--agent", "oracle", "--agent", "nop", "--no-prove", code=3)
    trials = project.trials()
    assert [trial["status"] for trial in trials] == ["errored", "passed", "errored", "failed"]
    assert "tests/Dockerfile needs an engine" in trials[0]["error"]
    unproven = greeting(project.root / "unproven", files | {"solution/solve.sh": None})
    with pytest.raises(UsageError, match="COPY --from=tools"):
        plan_task(*find_tasks([unproven]))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "name a model"),
        ({"agent": ["nop"], "output": "a/out"}, "agents would read it"),
        ({"agent": ["orcale"]}, 'Did you mean "oracle"'),
        ({"model": ["gpt"]}, "PROVIDER/MODEL"),
        ({"agent": ["nop"], "max_steps": 0}, "--max-steps is a number from 1 up"),
    ],
)
def test_wrong_options_are_refused(tmp_path, monkeypatch, options, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UsageError, match=message):
        resolve_benchmark(find_tasks([greeting(tmp_path / "a")]), decode_options(options, BenchOptions), Settings())


def test_a_wrong_request_or_a_dry_run_stores_nothing(project):
    greeting(project.root / "a")
    project.commit()
    assert "name a task" in project.cli("bench", code=2).stderr
    assert "give --base an earlier run" in project.cli("bench", "a", "--agent", "nop", "--base", "main", code=2).stderr
    assert bench(project, "a", "--agent", "nop", "--repeats", 3, "--dry-run")["trials"] == 3
    assert not (project.root / ".trialkit").exists()


def test_the_shell_agent_ends_cleanly_against_a_real_model(project, local_model):
    greeting(project.root / "a")
    alias = f"model = 'openai/smollm2-135m'\nbase_url = '{local_model}/v1'\noptions = {{max_tokens = 8}}"
    project.write("trialkit.toml", f"[models.small]\n{alias}")
    (result,) = bench(project, "a", "--model", "small", "--max-steps", 2)["results"]
    (trial,) = project.trials()
    assert (
        trial["outputs"]["stop"] in ("format errors", "step limit", "submitted") and trial["outputs"]["cost"] == "n/a"
    )
    assert result["counts"]["errored"] == 0 and result["usage"]["output_tokens"] > 0
