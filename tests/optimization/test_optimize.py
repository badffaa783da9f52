"""`trialkit optimize`, against a scripted model. The app answers a case if its prompt names the case or its topic."""

import itertools
import json
import os
import re
import signal
from pathlib import Path

import pytest
from support.project import until
from support.provider import Fail, Say

from trialkit.api.optimize import start_search
from trialkit.errors import UsageError
from trialkit.optimization.request import SearchOptions, SearchRequest

EVAL = """
    TOPICS = ["billing", "shipping", "returns", "login"]
    CASES = [{"id": f"case-{number:02}", "topic": TOPICS[number % 4]} for number in range(60)]

    @tk.eval(cases=CASES, matrix={"prompt": {"v1": "Handle billing."}}, holdout=0.3)
    def support(case, prompt):
        with open("calls.log", "a") as log:
            log.write(case["id"] + "\\n")
        return case["topic"] in prompt or case["id"] in prompt

    @support.score
    def handled(output, topic):
        return tk.Score(output, reason=f"needs the rule <{topic}>")
"""
ARGUMENTS = ("support", "--axis", "prompt", "--model", "openai/gpt-5-mini")
APP_CALL = 'await tk.model("m").chat(f"app {case} {prompt}")\n        return case["topic"] in'


def revise(pattern):
    """A model that adds to the text whatever `pattern` finds in the feedback."""

    def answer(seen):
        if seen.text.startswith("app "):
            return "ok"
        current = seen.text.split("```")[1].strip()
        additions = sorted(set(re.findall(pattern, seen.text)))
        return f"Here it is.\n```\n{current}\n{' '.join(additions)}\n```"

    return answer


generalise = revise(r"the rule <(\w+)>")
memorise = revise(r"case-\d+")


def optimize(project, *arguments, code):
    return json.loads(project.cli("optimize", *arguments, "--json", code=code).stdout)


def search_in_process(**options):
    request = SearchRequest(eval="support", axis="prompt", model="openai/gpt-5-mini", options=SearchOptions(**options))
    return start_search(request, None, lambda *_: None)


def held_out_ids(project, result):
    return {trial["case"] for trial in project.trials(result["run"])}


def calls(project):
    return (project.root / "calls.log").read_text().split()


def test_it_finds_and_proves_a_real_improvement(project, provider):
    source = project.eval(EVAL)
    before = source.read_bytes()
    provider.answer = generalise
    result = optimize(project, *ARGUMENTS, "--workers", 1, code=0)

    assert all(topic in result["text"] for topic in ("shipping", "returns", "login"))
    assert Path(result["text_file"]).read_text() == result["text"]
    assert " Handle billing.\n+" in Path(result["diff_file"]).read_text()
    assert source.read_bytes() == before
    pass_rate = result["comparison"]["comparisons"][0]
    assert (pass_rate["verdict"], pass_rate["head"]) == ("better", 1)

    held_out = held_out_ids(project, result)
    assert len(held_out) == pass_rate["n"] == 60 - result["development"]["cases"]
    assert not held_out.intersection(re.findall(r"case-\d+", str(provider.requests)))
    assert sorted(calls(project)[-2 * len(held_out) :]) == sorted([*held_out, *held_out])
    assert not held_out.intersection(calls(project)[: -2 * len(held_out)])
    assert len(list((project.root / ".trialkit/runs").iterdir())) == 1

    # A finished search is reported again without running anything.
    call_count = len(calls(project))
    report = project.cli("optimize", "--resume", code=0).stdout
    assert "the candidate is better on the held-out cases" in report
    assert len(calls(project)) == call_count


def test_it_rejects_a_candidate_that_only_memorises(project, provider):
    project.eval(EVAL)
    provider.answer = memorise
    result = optimize(project, *ARGUMENTS, code=1)
    assert result["development"]["candidate"] > result["development"]["original"] + 0.5
    assert result["comparison"]["comparisons"][0]["diff"] == 0
    assert result["warnings"] == []
    assert "already tested 1 other candidate" in optimize(project, *ARGUMENTS, "--rounds", 1, code=1)["warnings"][0]


def test_without_a_better_candidate_the_held_out_cases_stay_unused(project, provider):
    project.eval(EVAL.replace(', matrix={"prompt": {"v1": "Handle billing."}}', "").replace("prompt)", 'prompt="x")'))
    result = optimize(project, "demo_eval.py", *ARGUMENTS[1:], "--rounds", 2, "--sample", 9, code=1)
    assert (result["original"], result["text"], result["run"], result["rounds"]) == ("x", None, None, 2)
    assert len(set(calls(project))) == 9


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_search_resumes_without_repeating_its_work(project, provider, stop):
    project.eval(EVAL)
    provider.script("```\nHandle billing and login.\n```", Say("late", delay=60))
    provider.answer = generalise
    process = project.start("optimize", *ARGUMENTS)
    until(lambda: len(provider.requests) == 2)
    process.send_signal(stop)
    output, _ = process.communicate()
    if stop == signal.SIGINT:
        assert process.returncode == 130
        assert "trialkit optimize --resume" in output

    result = optimize(project, *ARGUMENTS, "--resume", code=0)
    assert provider.requests[2].text == provider.requests[1].text
    assert result["rounds"] == len(provider.requests) - 1
    development_calls = [id for id in calls(project) if id not in held_out_ids(project, result)]
    assert max(map(development_calls.count, development_calls)) <= 1 + result["rounds"]


def test_one_budget_covers_the_app_the_proposals_and_every_resume(project, provider):
    project.write("trialkit.toml", '[models.m]\nmodel = "openai/gpt-5-mini"\nprices = {input = 1000.0, output = 0.0}')
    project.eval(EVAL.replace('return case["topic"] in', APP_CALL).replace("def support", "async def support"))
    provider.answer = generalise  # Each call has 10 input tokens, and so costs a cent.
    stopped = optimize(project, *ARGUMENTS[:-1], "m", "--budget", 0.55, code=3)
    assert "the budget of $0.55 is spent" in stopped["reasons"][0]
    optimize(project, "--resume", code=3)
    assert len(provider.requests) == 55
    result = optimize(project, "--resume", stopped["id"], "--budget", 5, code=0)
    assert result["spend"]["cost"]["usd"] == pytest.approx(len(provider.requests) / 100)


def test_an_outage_gives_no_verdict_and_a_change_prevents_a_resume(project, provider):
    source = project.eval(EVAL)
    provider.answer = lambda seen: Fail(400, "no such model")
    assert "no such model" in optimize(project, *ARGUMENTS, code=3)["reasons"][0]
    assert "keeps its own rounds" in optimize(project, "--resume", "--rounds", 3, code=2)["error"]
    source.write_text(source.read_text().replace("range(60)", "range(61)"))
    assert "have changed" in optimize(project, "--resume", code=2)["error"]


def test_errors_of_the_original_on_held_out_cases_are_not_a_gain(project, provider):
    crash = 'if "login" not in prompt and case["topic"] != "billing":\n            raise KeyError\n        return'
    project.eval(EVAL.replace("        return case", f"        {crash} case"))
    provider.answer = lambda seen: "billing shipping returns login"
    assert optimize(project, *ARGUMENTS, code=3)["reasons"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (", holdout=0.3", "", "Add holdout=0.3"),
        ("range(60)", "range(8)", "no gain can be significant"),
        ('{"v1": "Handle billing."}', '["a", "b"]', "--set prompt=a"),
        ('{"v1": "Handle billing."}', "[3]", "only text can be optimized"),
        ("support(case, prompt)", "support(case)", "would not change the app"),
    ],
)
def test_what_cannot_be_proven_is_refused_before_any_call(project, provider, monkeypatch, old, new, message):
    project.eval(EVAL.replace(old, new), f"refused_{len(new)}_eval.py")
    monkeypatch.chdir(project.root)
    with pytest.raises(UsageError, match=message):
        search_in_process()
    assert not provider.requests


NOISY_EVAL = """
    import random

    @tk.eval(cases=[{"id": str(number)} for number in range(60)], holdout=0.5)
    def support(case, prompt="start"):
        return random.Random(f"{case['id']} {prompt}").random() < 0.5

    @support.score
    def lucky(output):
        return output
"""


def test_with_no_real_gain_it_claims_one_in_at_most_5_percent_of_searches(project, provider, monkeypatch):
    """Every text passes each case with the same chance. SIMULATED_SEARCHES=400 gives the figure in the manual."""
    project.eval(NOISY_EVAL, "noisy_eval.py")
    monkeypatch.chdir(project.root)
    numbers = itertools.count()
    provider.answer = lambda seen: f"text {next(numbers)}"
    results = []
    for seed in range(int(os.environ.get("SIMULATED_SEARCHES", 20))):
        results.append(search_in_process(rounds=3, seed=seed, set={"prompt": f"start {seed}"}))

    claims = sum(result.status == "passed" for result in results)
    tested = sum(result.comparison is not None for result in results)
    print(f"{len(results)} searches, {tested} reached the held-out test, {claims} claimed a gain")
    assert tested >= len(results) / 5
    assert claims <= 0.05 * len(results)
