import json

from support.benchmarks import MODEL, SUBMIT, bash, bench, greeting
from support.provider import Fail, Raw

LOOPER = "openai/gpt-4o"
FLAGS = ["tasks", "--sandbox", "folder", "--max-steps", 2]


def write_untested_tasks(project, names):
    for name in names:
        greeting(project.root / "tasks" / name, {"tests/test.sh": None, "solution/solve.sh": None})


def test_a_benchmark_without_tests_is_ranked_and_charted_by_finishing_but_has_no_verdict(project, provider):
    write_untested_tasks(project, "abcdefg")
    provider.answer = lambda seen: bash("true") if seen.body["model"] == "gpt-4o" else SUBMIT
    summary = bench(project, *FLAGS, "--model", LOOPER, "--model", MODEL, "--fail-under", "steps=1", code=3)
    assert "--fail-under submitted=1" in summary["reasons"][0]
    looper, finisher = (result["scores"]["submitted"] for result in summary["results"])
    assert (looper["mean"], finisher["mean"]) == (0, 1)
    assert looper["high"] < finisher["low"] < 1

    ranking = json.loads(project.cli("compare", "--rank", "--json", code=3).stdout)["rankings"][0]
    assert ranking["measure"] == "submitted"
    assert [(entry["rank"], entry["variant"]["model"]) for entry in ranking["entrants"]] == [(1, MODEL), (2, LOOPER)]
    project.cli("compare", "--rank", "--gate", "submitted", code=0)
    groups = project.trials("--group-by", "stop")
    assert [(group["stop"], group["trials"]) for group in groups] == [("step limit", 7), ("submitted", 7)]

    report = (project.root / ".trialkit/runs" / summary["run"] / "report.html").read_text()
    for words in ("Median context size by step", "Median cumulative cost by step", ">step limit<", ">submitted<"):
        assert words in report
    failed = json.loads(project.cli("rescore", "--json", "--fail-under", "submitted=1", code=1).stdout)
    assert failed["reasons"] == [f"bench (agent=shell, model={LOOPER}): submitted is 0%, under 100%"]


def test_gating_on_submitted_passes_without_tests_but_not_through_an_outage(project, provider):
    write_untested_tasks(project, "ab")
    flags = [*FLAGS, "--model", MODEL, "--retries", 0, "--max-errors", "100%"]
    provider.answer = lambda seen: SUBMIT
    assert bench(project, *flags, "--fail-under", "submitted=1")["status"] == "passed"

    outage = Raw(b"{}", 500, {"x-should-retry": "false"})
    provider.answer = lambda seen: outage if "(a)" in str(seen.body) else SUBMIT
    (result,) = bench(project, *flags, "--fail-under", "submitted=1", code=3)["results"]
    assert result["scores"]["submitted"]["mean"] == 0.5

    provider.answer = lambda seen: outage if "(a)" in str(seen.body) else Fail(400)
    (result,) = bench(project, *flags, code=3)["results"]
    assert sorted(result["details"]["stopped"].split(", ")) == ["provider error 1", "request error 1"]
