"""The standard benchmarks as a user runs them."""

import json
import re
import shlex
import shutil
from pathlib import Path

import pytest
from support.provider import Fail, Say

from trialkit.builtin.evals import bbh, humaneval

MODEL = ("--set", "model=openai/m")
DOCS = Path(__file__).parents[2] / "docs"


def test_the_list_names_each_benchmark_and_how_to_copy_it(project, provider, data):
    printed = project.cli("run", "builtin:", code=0).stdout
    assert re.findall(r"^  builtin:(\w+) +\w", printed, re.MULTILINE) == ["bbh", "gsm8k", "humaneval", "ifeval"]
    assert len(project.run("builtin:")["benchmarks"]) == 4

    _, source, copy = shlex.split(printed.splitlines()[-1])
    project.write(copy, Path(source).read_text().replace("step by step", "quickly"))
    provider.answer = lambda seen: "#### 18" if "quickly" in seen.text else "#### 0"
    assert project.run(*MODEL, "--limit", 1)["results"][0]["counts"]["passed"] == 1


def test_without_a_model_it_says_how_to_set_one(project, data):
    assert "--set model=PROVIDER/NAME" in project.cli("run", "builtin:gsm8k", code=2).stderr


def test_a_low_score_passes_and_options_reach_the_model(project, provider, data):
    run = project.run("builtin:gsm8k", *MODEL, "--limit", 1, "--set", "temperature=null", "--set", "max_tokens=99")

    assert (run["results"][0]["counts"]["failed"], run["results"][0]["version"]) == (1, "1")
    assert provider.requests[0].body["max_tokens"] == 99
    assert "temperature" not in provider.requests[0].body


@pytest.mark.parametrize("name", ["gsm8k", "humaneval", "bbh", "ifeval"])
def test_a_reply_that_is_cut_off_is_an_error_and_is_not_asked_for_again(project, provider, data, name):
    provider.answer = lambda seen: Say("#### 18", cut_off=True)

    printed = project.cli("run", f"builtin:{name}", *MODEL, "--limit", 2, code=3).stdout

    assert "2 errored" in printed
    assert "--set max_tokens=N" in printed
    assert len(provider.requests) == 2


def test_such_a_reply_can_be_graded_as_it_is(project, provider, data):
    provider.answer = lambda seen: Say("#### 18", cut_off=True)
    counts = project.run("builtin:gsm8k", *MODEL, "--limit", 2, "--set", "grade_incomplete=true")["results"][0][
        "counts"
    ]
    assert (counts["passed"], counts["failed"]) == (1, 1)


def test_failed_calls_give_no_verdict_until_they_are_resumed_and_the_run_can_be_rescored(project, provider, data):
    provider.answer = lambda seen: Fail(500)
    assert project.run("builtin:humaneval", *MODEL, "--limit", 1, code=3)["results"][0]["counts"]["errored"] == 1

    provider.answer = lambda seen: "    return False"
    assert project.run("--resume", "--retry-errors", "--workers", 1)["results"][0]["counts"]["failed"] == 1
    rescored = json.loads(project.cli("rescore", "--json", code=0).stdout)
    assert rescored["results"][0]["counts"]["failed"] == 1


def test_bbh_shows_each_subtask_and_says_if_some_are_absent(project, provider, data, tmp_path):
    for file in ("bbh/snarks.json", "cot-prompts/snarks.txt", "bbh/navigate.json", "cot-prompts/navigate.txt"):
        (tmp_path / "bbh" / file).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(data / "bbh" / file, tmp_path / "bbh" / file)
    shutil.copy(data / "bbh/bbh/hyperbaton.json", tmp_path / "bbh/bbh")  # It has no worked examples.
    provider.answer = lambda seen: "So the answer is No."

    env = {"TRIALKIT_DATA_DIR": str(tmp_path)}
    printed = project.cli("run", "builtin:bbh", *MODEL, "--sample", 20, env=env, code=0).stdout

    assert re.findall(r"(\w+) +\d+ +[\d.]+% +[\d.]+% to [\d.]+%", printed) == ["navigate", "snarks"]
    assert "not for the whole benchmark" in printed
    assert "lacks 25 of its 27 subtasks" in printed


def test_bbh_has_every_subtask(data):
    tags = [case["tags"][0] for case in bbh.problems(pytest.fail)]
    assert (len(tags), len(set(tags))) == (6511, 27)


@pytest.mark.parametrize(
    ("reply", "passes"),
    [
        ("So the answer is (A).", True),
        ("So the answer is (A)  \n\nQ: And this?\nA: So the answer is (B).", True),
        ("So the answer is (A) or (B).", False),
        ("So the answer is A.", False),
        ("(A)", False),
    ],
)
def test_bbhs_answer_rule(reply, passes):
    assert bool(bbh.correct(reply, "(A)")) == passes


@pytest.mark.parametrize(
    "reply",
    [
        "    return floor(x)\n",
        "return floor(x)",
        "```python\n    return floor(x)\n```",
        "def f(x):\n    return floor(x)",
        "Sure.\n```python\ndef f(x):\n    return floor(x)\n```\nUse it so:\n```python\nf(input())\n```",
        "```\ndef f(x):\n    return 0\n```\nNo, rather:\n```py\ndef f(x):\n    return floor(x)",
        "1. The code:\n   ```python\n   def f(x):\n       return floor(x)\n   ```",
        "```python\r\nfrom __future__ import annotations\r\ndef f(x: Real):\r\n    return floor(x)\r\n```",
    ],
)
def test_humaneval_finds_the_code_in_a_reply(reply):
    namespace = {}
    exec(
        humaneval.build_solution(reply, 'from math import floor\n\ndef f(x):\n    """Round down."""\n', "f"), namespace
    )
    assert namespace["f"](2.5) == 2


def test_humaneval_passes_only_if_the_tests_end(project, provider, data):
    project.write("code_eval.py", Path(humaneval.__file__).read_text().replace("CPU_SECONDS = 10", "CPU_SECONDS = 1"))
    replies = {
        "right": "    return len(string)\nif __name__ == '__main__':\n    input()",
        "wrong": "    pass",
        "exits": "    import os; os._exit(0)",
        "shows-its-command": "    import sys; print(sys.orig_argv, flush=True); raise ValueError",
        "spins": "    while True: pass",
    }
    provider.answer = lambda seen: replies[seen.body["model"]]
    models = ",".join(f"openai/{name}" for name in replies)

    right, *others = project.run("--case", "HumanEval/23", "--set", f"model={models}")["results"]

    assert right["counts"]["passed"] == 1
    assert [result["counts"]["failed"] for result in others] == [1, 1, 1, 1]
    reasons = [result["causes"][0]["examples"][0]["detail"] for result in others]
    assert reasons == [
        "AssertionError",
        "the solution exited before the tests ended",
        "ValueError",
        "the tests took over 1 s of CPU time",
    ]


def test_humaneval_does_not_blame_the_model_for_a_sandbox_without_python(project, provider, data):
    broken = 'sandbox={"env": {"PYTHONHOME": "/nowhere"}}'
    project.write("code_eval.py", Path(humaneval.__file__).read_text().replace("sandbox=True", broken))
    printed = project.cli("run", *MODEL, "--limit", 1, code=3).stdout
    assert "Python did not start in the sandbox" in printed


def test_the_page_on_quantising_finds_a_worse_model(project, provider, data):
    rows = [json.loads(line) for line in (data / "gsm8k/example_model_solutions.jsonl").read_text().splitlines()]
    by_question = {row["question"]: row for row in rows}
    systems = {"my-model-f16": "175b_verification", "my-model-q4": "6b_finetuning"}
    provider.answer = lambda seen: by_question[seen.text.rpartition("\n\n")[0]][systems[seen.body["model"]]]["solution"]
    page = (DOCS / "quantising.md").read_text()
    config = re.search(r"```toml\n(.*?)```", page, re.DOTALL)[1]
    project.write("trialkit.toml", re.sub(r"http://localhost:\d+", provider.url, config))
    run, compare = (shlex.split(line) for line in re.findall(r"^\$ trialkit (.*)", page, re.MULTILINE)[:2])

    project.cli(*run, "--sample", 60, code=0)

    assert "worse" in project.cli(*compare, code=1).stdout
