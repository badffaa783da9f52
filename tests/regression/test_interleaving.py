"""`run --base`: confirming, and stopping early."""

import json

from support.branches import against_main, branch_off, calls, pass_rate, start, write_app, write_eval
from support.in_process import in_process  # noqa: F401
from support.provider import Fail
from support.published import gsm8k_passes

NOISY = """
    import random
    BROKEN = {broken}

    def double(n, repeat):
        luck = random.Random(f"{{n}} {{repeat}} {{BROKEN}}").random()
        return -1 if n in BROKEN or (n >= 160 and luck < 0.5) else 2 * n
"""


def test_three_broken_cases_are_found_among_flaky_ones(project):
    """A fifth of the cases are coin tosses, so a tenth flip between runs."""
    project.write("app.py", NOISY.format(broken=[]))
    project.eval("""
        import app

        @tk.eval(cases=[{"id": f"c{n}", "n": n} for n in range(200)])
        def doubling(n, trial):
            assert app.double(n, trial.repeat) == 2 * n
    """)
    branch_off(project)
    project.write("app.py", NOISY.format(broken=[5, 50, 150]))
    unconfirmed = against_main(project, "--no-confirm")
    summary = against_main(project, code=1)
    cases = pass_rate(summary)["cases"]
    assert (cases["confirmed"], cases["flaky"]) == (3, cases["regressed"] - 3)
    assert cases["flaky"] > 3
    assert '"c5", "c50" and "c150"' in summary["reasons"][0]
    assert summary["results"][0]["pass_rate"] == unconfirmed["results"][0]["pass_rate"]
    assert len(project.trials()) == 200

    project.write("app.py", NOISY.format(broken=[-1]))
    assert pass_rate(against_main(project))["cases"]["confirmed"] == 0


def test_rounds_are_counted_and_replay_confirms_nothing(project):
    start(project)
    write_app(project, [4])
    against_main(project, code=1)
    assert calls(project) == (12 + 4, 12 + 4)
    against_main(project, "--cache", "only")
    assert calls(project) == (12, 12)


def test_a_case_that_cannot_be_run_again_is_no_pass(project):
    source = "@tk.eval(cases=[{{'n': n}} for n in range(9)])\ndef once(n, trial):\n    assert {}\n"
    project.eval(source.format("[True][trial.repeat]"))
    branch_off(project)
    project.eval(source.format("n"))
    assert "could not be run again" in against_main(project, code=3)["reasons"][0]


def test_a_stopped_run_is_whole_and_is_no_baseline(project):
    start(project, cases=300)
    write_app(project, range(0, 300, 2))
    summary = against_main(project, "--until-decided", "-j", 1, code=1)
    (result,), found = summary["results"], pass_rate(summary)
    assert (found["verdict"], found["cases"]["regressed"], found["cases"]["removed"]) == ("worse", 11, 0)
    assert calls(project) == (result["cases"], result["cases"])
    assert (result["counts"]["cancelled"], result["scores"]["correct"]["missing"]) == (0, 0)
    assert summary["compare"]["stopped_early"]
    assert json.loads(project.cli("show", "--json").stdout) == summary
    assert "decided early" in project.cli("run", "--resume", code=2).stderr
    assert "cannot be a baseline" in project.run("--base", summary["run"], "--limit", 1, code=3)["reasons"][0]
    calls(project)
    write_app(project)
    assert not against_main(project, "--until-decided")["compare"]["stopped_early"]
    assert calls(project) == (300, 300)


def test_better_stops_too_with_whole_clusters_unless_a_threshold_needs_every_case(project):
    start(project, broken=range(200))
    write_eval(project, ', cluster="group"')
    project.write("cases.jsonl", "".join(json.dumps({"n": n, "group": n % 50}) + "\n" for n in range(200)))
    write_app(project)
    summary = against_main(project, "--until-decided", "-j", 1)
    assert (summary["compare"]["verdict"], summary["results"][0]["cases"]) == ("better", 11 * 4)
    assert against_main(project, "--until-decided", "--fail-under", 0.9)["results"][0]["cases"] == 200


def test_an_outage_neither_stops_the_run_nor_is_a_regression(project, provider):
    project.eval("@tk.eval(cases=[{'n': n} for n in range(80)])\ndef asking(n):\n    pass\n")
    branch_off(project)
    project.eval("""
        @tk.eval(cases=[{"n": n} for n in range(80)])
        async def asking(n):
            if n % 20 < 3:
                await tk.model("openai/x").chat("hello")
    """)
    provider.script(*[Fail(503)] * 1000)
    summary = against_main(project, "--until-decided", "--retries", 0, code=3, env=provider.env)
    assert (summary["compare"]["verdict"], summary["results"][0]["cases"]) == ("inconclusive", 80)
    assert pass_rate(summary)["cases"]["not_comparable"] == 12
    assert "503" in " ".join(summary["reasons"])


def test_gsm8k_is_decided_early(project, shared):
    """The median over 500 orders is in tests/stats/test_sequential.py."""
    passes = gsm8k_passes(shared)
    source = "PASSES = {}\n@tk.eval(cases=[{{'n': n}} for n in range(1319)])\ndef gsm8k(n):\n    assert PASSES[n]\n"
    project.eval(source.format(passes["175b_verification"]))
    branch_off(project)
    project.eval(source.format(passes["175b_finetuning"]))
    run = against_main(project, "--until-decided", "-j", 1, code=1)
    assert run["compare"]["verdict"] == "worse" and run["results"][0]["cases"] < 200
