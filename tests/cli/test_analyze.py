import json
import re

import pytest
from support.analyzing import capable_reader, run_planted
from support.in_process import call, query
from support.planted_failures import share_in_right_group
from support.provider import Fail

import trialkit as tk
from trialkit.analysis.holdout import is_held_out
from trialkit.records.cases import Case
from trialkit.records.runs import EvalInfo

MODEL = ("--model", "openai/reader")
ASK = ("--ask", "Is it about a refund?", *MODEL)
SCORE = "is_it_about_a_refund"


def analyze(project, *args, code=0):
    return json.loads(call(project, "analyze", "--json", *args, code=code).stdout)


def counts(analysis):
    return {group["name"]: group["count"] for group in analysis["groups"]}


@pytest.fixture
def reader(provider):
    provider.answer = capable_reader
    return provider


def test_planted_kinds_are_recovered_by_analyze_and_by_the_summary(project):
    run, kinds = run_planted(project)
    kind_of_trial = {row["id"]: kinds[row["case"]] for row in run.trials()}

    groups = analyze(project)["groups"]
    assert share_in_right_group([[kind_of_trial[trial] for trial in group["trials"]] for group in groups]) >= 0.9
    sizes = [group["count"] for group in groups]
    assert sizes == sorted(sizes, reverse=True) == [len(group["trials"]) for group in groups]
    assert (len(groups), sum(sizes), groups[0]["share"]) == (3, 200, sizes[0] / 200)

    (cause,) = run.to_dict()["results"][0]["causes"]
    assert (cause["cause"], [kind["count"] for kind in cause["kinds"]]) == ("score failed: judge", sizes)
    shown = call(project, "show", code=None).stdout
    printed = call(project, "analyze").stdout
    for group in groups:
        assert f"{group['count']} failed  support: {group['name']}" in shown
        assert group["name"] in printed


def test_errors_checks_and_several_failed_scores_are_each_in_one_group(project):
    @tk.eval(cases=[{"n": n} for n in range(24)])
    def mixed(n):
        if n % 4 < 2:
            raise RuntimeError(f"connection to host{n} was reset" if n % 4 else f"unknown product code {n}")
        tk.check(n % 4 == 2, f"row {n} is sorted")
        return n

    mixed.score(lambda n: n % 4 == 3, name="first")
    mixed.score(lambda n: n % 4 == 3, name="second")
    tk.run(mixed, config=project.write("trialkit.toml", ""))
    assert list(counts(analyze(project)).values()) == [6, 6, 6, 6]
    assert analyze(project, "--status", "errored")["total"] == 12


def test_a_run_without_failures_calls_no_model(project, reader):
    run_planted(project, failures=0)
    assert "no failures" in call(project, "analyze").stdout
    assert (analyze(project, *MODEL)["groups"], reader.requests) == ([], [])


def test_a_model_assigns_each_failure_to_a_cause_or_to_other_and_is_replayed(project, reader):
    _, kinds = run_planted(project, failures=12)
    analysis = analyze(project, *MODEL, "--cache", "use")
    names = {"citation": "Invents a source", "refund": "Wrong amount", "refusal": "other"}
    for group in analysis["groups"]:
        for label in group["labels"]:
            assert (group["name"], label["quote"]) == (
                names[kinds[label["case"]]],
                f"is of kind {kinds[label['case']]}",
            )
    assert sum(counts(analysis).values()) == 12

    reader.requests.clear()
    assert analyze(project, *MODEL, "--cache", "only")["groups"] == analysis["groups"]
    assert not reader.requests


@pytest.mark.parametrize("quote", ["words that nobody wrote", "", "e", "## Output"])
def test_a_label_without_real_evidence_is_not_counted(project, provider, quote):
    run, _ = run_planted(project, failures=2, passes=0)
    provider.answer = lambda seen: json.dumps({"quote": quote, "reason": "Trust me.", "label": "yes"})
    analysis = analyze(project, *ASK, code=3)
    assert counts(analysis) == {"unlabelled": 2}
    assert "quote is not in the transcript" in analysis["groups"][0]["examples"][0]["reason"]
    assert all(SCORE not in row["scores"] for row in run.trials())


def test_answers_are_an_optional_score_that_is_filtered_compared_and_checked(project, reader):
    run, kinds = run_planted(project, failures=12, passes=4, fail_under=0.2)
    refunds = {case for case, kind in kinds.items() if kind == "refund"}
    assert counts(analyze(project, *ASK)) == {"yes": len(refunds), "no": 16 - len(refunds)}
    assert not any("score failed" in seen.text for seen in reader.requests)

    summary = query(project, "show", "--json")
    score = summary["results"][0]["scores"][SCORE]
    assert (summary["status"], score["required"], score["mean"]) == ("passed", False, len(refunds) / 16)
    assert summary["results"][0]["counts"] == run.to_dict()["results"][0]["counts"]
    assert {row["case"] for row in project.trials("--score", f"{SCORE}=yes")} == refunds
    assert "Did you mean" in call(project, "trials", "--score", f"{SCORE}s=yes", code=2).stderr

    call(project, "grade", "--case", min(refunds), f"{SCORE}=fail")
    analyze(project, *ASK)  # Asking again keeps the manual grade.
    assert re.search(r'"n": 1,\s+"agreed": 0', call(project, "agreement", "--json").stdout)

    run_planted(project, failures=12, passes=4, fail_under=0.2)
    call(project, "compare", "last~1", "last")  # The score is on one side only, which does not fail the gate.
    analyze(project, *ASK)
    assert SCORE in call(project, "compare", "last~1", "last").stdout


def test_a_name_that_is_taken_is_refused(project, reader):
    run_planted(project, failures=2, passes=0)
    assert "already has a measure" in analyze(project, *ASK, "--name", "judge", code=2)["error"]
    analyze(project, *ASK, "--name", "topic")
    assert "for the question" in analyze(project, "--ask", "Other?", *MODEL, "--name", "topic", code=2)["error"]
    assert "needs a model" in analyze(project, "--ask", "Why?", code=2)["error"]


@pytest.mark.parametrize("context", [None, 5000])
def test_all_of_a_long_transcript_is_read(project, provider, context):
    lines = [f"line-{number}." for number in range(1500)]

    @tk.eval(cases=[{"id": "long"}])
    def long(id):
        return " ".join([*lines[:700], "is of kind refund", *lines[700:]])

    tk.run(long, config=project.write("trialkit.toml", ""))
    accepted = []

    def answer(seen):
        if context and len(seen.text) > context:
            return Fail(400, "maximum context length exceeded", "context_length_exceeded")
        accepted.append(seen.text)
        return capable_reader(seen)

    provider.answer = answer
    analysis = analyze(project, *ASK, *([] if context else ["--part-size", "4000"]))
    assert counts(analysis) == {"yes": 1}
    assert set(re.findall(r"line-\d+\.", " ".join(accepted))) == set(lines)
    assert "never said" not in accepted[-1]
    assert "1 long transcript in parts" in analysis["warnings"][0]


def test_a_spent_budget_keeps_the_answers_so_far(project, reader):
    run, _ = run_planted(project, failures=6, passes=0)
    project.write("trialkit.toml", '[models.dear]\nmodel = "openai/x"\nprices = {input = 100000.0, output = 0.0}')
    analysis = analyze(project, "--ask", "Is it about a refund?", "--model", "dear", "--budget", "2", code=3)
    assert (analysis["unlabelled"], len(reader.requests)) == (4, 2)
    assert sum(SCORE in row["scores"] for row in run.trials()) == 2


def test_a_provider_that_fails_gives_no_verdict(project, provider):
    run_planted(project, failures=2, passes=0)
    provider.answer = lambda seen: Fail(401, "bad key")
    error = analyze(project, *MODEL, code=3)["error"]
    assert "bad key" in error
    assert "Traceback" not in error


def test_held_out_cases_are_never_read_or_quoted(project, reader):
    run, kinds = run_planted(project, failures=30, passes=0, holdout=0.4)
    info = EvalInfo("support", "", 0, [], holdout=0.4)
    held_out = {case for case in kinds if is_held_out(Case(case, "", {}), info)}
    for arguments in ((), MODEL, ASK):
        analysis = analyze(project, *arguments)
        assert (analysis["held_out"], analysis["total"]) == (len(held_out), 30 - len(held_out))
    sent = {case for seen in reader.requests for case in re.findall(r"\[(c\d+)]", seen.text)}
    assert sent == kinds.keys() - held_out

    (cause,) = run.to_dict()["results"][0]["causes"]
    quoted = {example["case"] for part in (cause, *cause["kinds"]) for example in part["examples"]}
    assert quoted
    assert not quoted & held_out
    assert {kind["name"]: kind["count"] for kind in cause["kinds"]}["held-out cases"] == len(held_out)
