import json

from support.benchmarks import MODEL, SOLVE, bench, greeting, solver
from support.provider import Fail

WANTS_MORE = "#!/bin/bash\ngrep -qx hello greeting.txt && [ -e more ]; echo $((! $?)) > /logs/verifier/reward.txt"


def rescore(project, *flags, code):
    summary = json.loads(project.cli("rescore", *flags, "--json", code=code).stdout)
    return summary, {trial["case"]: trial for trial in project.trials()}


def test_a_rescore_warns_of_changed_tests_and_verify_runs_them(project, provider):
    tasks = project.root / "tasks"
    greeting(tasks / "stricter", {"old.txt": ""})
    greeting(tasks / "mended", {"tests/test.sh": "#!/bin/bash\ntrue", "solution/solve.sh": None})
    greeting(tasks / "shared", {"task.toml": ""})
    provider.answer = solver(f"{SOLVE}; rm -f old.txt; touch /tmp/scratch")
    bench(project, "tasks", "--model", MODEL, "--keep-sandboxes", "all", "--fail-under", 1, code=3)
    requests = len(provider.requests)
    assert rescore(project, code=3)[0]["warnings"] == []

    greeting(tasks / "stricter", {"tests/test.sh": WANTS_MORE})
    greeting(tasks / "mended", {"solution/solve.sh": None})
    summary, trials = rescore(project, code=3)
    assert trials["stricter"]["status"] == "passed"
    assert 'changed "tests/test.sh"' in summary["warnings"][0] and "rescore --verify" in summary["warnings"][-1]

    summary, trials = rescore(project, "--verify", code=1)
    statuses = {case: trial["status"] for case, trial in trials.items()}
    assert statuses == {"stricter": "failed", "mended": "passed", "shared": "passed"}
    assert "reference solution of stricter scores 0" in summary["results"][0]["details"]["in doubt"]
    assert trials["shared"]["metrics"]["steps"] == 2 and len(provider.requests) == requests
    assert rescore(project, code=1)[0]["warnings"] == []


def test_verify_gives_no_verdict_on_what_it_cannot_reproduce(project):
    steps = {"task.toml": "[[steps]]\nname = 'a'\n[[steps]]\nname = 'b'"}
    steps |= {"steps/a/instruction.md": "A", "steps/b/instruction.md": "B"}
    cases = {
        "outside": ("mkdir /opt; touch /opt/tool", {"task.toml": ""}, "/opt/tool"),
        "process": ("sleep 999 &", {"task.toml": ""}, "sleep 999"),
        "artifact": ("touch /logs/artifacts/a", {}, "/logs/artifacts"),
        "link": ("ln -s /usr/bin/env tool", {}, "a link"),
        "steps": ("true", steps, "several steps"),
        "reworded": ("true", {}, "instruction has changed"),
        "edited": ("touch edit-me", {}, "edited since"),
    }
    for name, (command, files, _) in cases.items():
        greeting(project.root / "tasks" / name, files | {"solution/solve.sh": f"{SOLVE}; {command}"})
    bench(project, "tasks", "--agent", "oracle", "--keep-sandboxes", "all")
    project.write("tasks/reworded/instruction.md", "Do something else.")
    next(project.root.glob(".trialkit/runs/*/sandboxes/*/edit-me")).write_text("edited")
    _, trials = rescore(project, "--verify", code=3)
    for name, (_, _, reason) in cases.items():
        assert trials[name]["status"] == "errored" and reason in trials[name]["error"]

    bench(project, "tasks/edited", "--agent", "oracle", "--keep-sandboxes", "failed")
    assert "--keep-sandboxes all" in rescore(project, "--verify", code=3)[1]["edited"]["error"]


def test_verify_does_not_turn_an_outage_into_the_models_failure(project, provider):
    greeting(project.root / "a")
    body = """'{"model": "m", "messages": [{"role": "user", "content": "hi"}]}'"""
    call = f'curl -sf "$OPENAI_BASE_URL/chat/completions" -H "x-api-key: $OPENAI_API_KEY" -d {body}'
    provider.script("hello")
    provider.answer = lambda seen: Fail(503)
    flags = ["--model", MODEL, "--retries", 0, "--keep-sandboxes", "all"]
    bench(project, "a", "--agent", f"command:{call} && {call}", *flags, code=3)
    assert rescore(project, "--verify", code=3)[1]["a"]["error_source"] == "provider"


def test_verify_is_only_for_benchmarks(project):
    project.write("a_eval.py", "import trialkit as tk\n@tk.eval(cases=[{}])\ndef a(): assert True")
    project.cli("run", code=0)
    assert "is not one" in project.cli("rescore", "--verify", code=2).stderr
