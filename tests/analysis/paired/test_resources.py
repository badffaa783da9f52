"""Cost, tokens and duration as built-in measures."""

import asyncio
import time

import pytest
from support.provider import Say

import trialkit as tk
from trialkit.views.comparison import format_headline

CASES = [{"id": str(number), "n": number} for number in range(8)]
PRICED = "openai/gpt-5-mini"


@pytest.fixture
def run_app(provider, tmp_path, monkeypatch):
    """Run an app that gives the same answers each time, and uses as much as it is told to."""
    monkeypatch.chdir(tmp_path)

    def run(tokens=100, model=lambda n: PRICED, seconds=0, cache="off", metric=None):
        provider.answer = lambda seen: Say("ok", input=tokens, output=tokens)

        def app(n):
            time.sleep(seconds)
            if metric:
                tk.metric("cost", metric, better="lower")
            if model(n):
                tk.wait(tk.model(model(n)).chat(f"question {n}"))
            tk.check(True, "answered")
            return "ok"

        return tk.run(tk.eval(app, cases=CASES), cache=cache)

    return run


@pytest.mark.slow
def test_a_large_rise_is_in_the_headline_and_fails_only_a_gate(run_app):
    base, head = run_app(100), run_app(1700)
    ungated = tk.compare(base, head)
    assert ungated.status == "passed"
    assert format_headline(ungated).startswith("same quality, but cost rose 17x, tokens rose 17x")
    for measure in ("cost", "tokens"):
        gated = tk.compare(base, head, gate=measure)
        assert (gated.status, gated.verdict) == ("failed", "worse") and f"{measure} is worse" in gated.reasons[0]
    assert tk.compare(head, base, gate="cost").verdict == "better"


@pytest.mark.slow
def test_the_margin_and_a_drop_are_shares_of_base(run_app):
    base = run_app(1000)
    assert tk.compare(base, run_app(1010), gate="cost").verdict == "same"
    head = run_app(1100)
    assert not tk.compare(base, head, gate="cost")
    assert not tk.compare(base, head, gate="cost", fail_on="drop=5%")
    assert tk.compare(base, head, gate="cost", fail_on="drop=20%")


@pytest.mark.parametrize(
    ("model", "advice"),
    [
        (lambda n: "openai/unheard-of", "has no price"),
        (lambda n: "openai/unheard-of" if n == 3 else PRICED, "has no price"),
        (lambda n: None, "no model call"),
        (lambda n: PRICED if n else 1 / n, "errored"),
    ],
)
@pytest.mark.slow
def test_an_unknown_cost_never_passes_a_cost_gate(run_app, model, advice):
    known, unknown = run_app(), run_app(model=model)
    for base, head in ((known, unknown), (unknown, known), (unknown, unknown)):
        comparison = tk.compare(base, head, gate="cost")
        assert comparison.exit_code == 3 and advice in comparison.reasons[0]


def test_a_trial_that_times_out_is_no_saving(run_app):
    async def app(n):
        await asyncio.sleep(60 if n == 3 else 0)
        await tk.model(PRICED).chat("question")

    base = run_app()
    comparison = tk.compare(base, tk.run(tk.eval(app, cases=CASES, timeout=1), cache="off"), gate="cost")
    assert comparison.exit_code == 3 and "timed out" in comparison.reasons[0]


@pytest.mark.slow
def test_a_replayed_call_keeps_its_cost_and_has_no_duration(run_app):
    live, replayed = run_app(cache="use"), run_app(cache="use")
    assert tk.compare(live, replayed, gate="cost").verdict == "same"
    comparison = tk.compare(live, replayed, gate="duration")
    assert comparison.exit_code == 3 and "--cache off" in comparison.reasons[0]


def test_a_slower_app_fails_a_duration_gate(run_app):
    base, head = run_app(model=lambda n: None), run_app(model=lambda n: None, seconds=0.2)
    assert "duration rose" in format_headline(tk.compare(base, head))
    assert tk.compare(base, head, gate="duration").status == "failed"


@pytest.mark.slow
def test_an_evals_own_metric_takes_precedence(run_app):
    base = run_app(100, metric=5)
    assert tk.compare(base, run_app(1700, metric=5), gate="cost")
    assert tk.compare(base, run_app(100), gate="cost").exit_code == 3


def test_run_against_a_base_gates_cost(project, provider):
    provider.answer = lambda seen: Say("ok", input=len(seen.text), output=0)
    source = """
    @tk.eval(cases=[{"n": n} for n in range(8)])
    async def asks(n):
        assert (await tk.model("openai/gpt-5-mini").chat(str(n) * SIZE)).text == "ok"
    """
    project.eval(source.replace("SIZE", "100"))
    project.commit()
    project.eval(source.replace("SIZE", "1700"))
    printed = project.cli("run", "--base", "main", "--gate", "cost", code=1).stdout
    assert "cost rose 17x" in printed and "cost is worse" in printed


def test_a_replayed_function_has_no_duration_unless_a_scorer_called_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    @tk.cached
    def look_up(n):
        return n

    def in_app(n):
        tk.check(look_up(n) == n, "found")

    live, replayed = (tk.run(tk.eval(in_app, cases=CASES), cache="use") for _ in range(2))
    comparison = tk.compare(live, replayed, gate="duration")
    assert comparison.exit_code == 3 and "tk.cached" in comparison.reasons[0]

    in_scorer = tk.eval(lambda n: n, name="in_scorer", cases=CASES)

    @in_scorer.score
    def found(output):
        return look_up(output) == output

    run = tk.run(in_scorer, cache="use")
    assert tk.compare(run, tk.run(in_scorer, cache="use"), gate="duration", fail_on="drop=100000%").exit_code == 0
