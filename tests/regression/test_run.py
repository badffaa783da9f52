"""`run --base`: verdicts, scorers, lost coverage, reuse and resuming."""

import json
from xml.etree import ElementTree

from support.branches import (
    against_main,
    branch_off,
    calls,
    pass_rate,
    start,
    write_app,
    write_cases,
    write_eval,
)
from support.in_process import in_process  # noqa: F401

import trialkit as tk


def faults(path):
    return [e.tag for e in ElementTree.parse(path).iter() if e.tag in ("failure", "error")]


def test_a_clear_drop_is_worse_with_no_need_to_confirm(project, tmp_path):
    start(project, cases=100)
    write_app(project, range(8))
    files = ["--junit", tmp_path / "j.xml", "--markdown", tmp_path / "m.md"]
    summary = against_main(project, *files, code=1, env={"GITHUB_STEP_SUMMARY": str(tmp_path / "job.md")})
    assert (summary["status"], summary["compare"]["verdict"]) == ("failed", "worse")
    assert round(pass_rate(summary)["p"], 4) == 0.0078
    assert calls(project) == (100, 100)
    assert len(faults(tmp_path / "j.xml")) == 8 + 1
    assert "c7" in (tmp_path / "m.md").read_text()
    assert (tmp_path / "job.md").read_text().strip() == (tmp_path / "m.md").read_text().strip()
    assert json.loads(project.cli("show", "--json", code=0).stdout) == summary
    assert [run["id"] for run in json.loads(project.cli("runs", "--format", "json").stdout)] == [summary["run"]]


def test_old_failures_pass_unless_fail_under_is_set_and_base_is_reused(project, tmp_path):
    start(project, broken=[1, 2])
    summary = against_main(project, "--junit", tmp_path / "j.xml")
    assert summary["compare"]["verdict"] == "same"
    assert faults(tmp_path / "j.xml") == []
    assert calls(project) == (12, 12)

    write_cases(project, range(14))
    summary = against_main(project, "--fail-under", "0.9", code=1)
    assert "under 90%" in summary["reasons"][0]
    assert calls(project) == (2, 14)

    project.write("trialkit.toml", 'baseline_max_age = "0.001s"')
    against_main(project)
    assert calls(project) == (14, 14)


def test_only_a_clean_run_with_the_same_settings_is_reused(project):
    start(project)
    write_app(project, range(12))
    project.run(code=1)
    write_app(project)
    project.run("--timeout", 99)
    calls(project)
    against_main(project, "--limit", 3)
    assert calls(project) == (3, 3)
    summary = against_main(project, "--timeout", 99)
    assert calls(project) == (0, 12)
    assert pass_rate(summary)["base"] == 1


def test_a_loosened_scorer_grades_both_sides(project):
    start(project, broken=range(8))
    write_eval(project, scorer="output in (2 * n, -1)")
    summary = against_main(project)
    assert (summary["compare"]["verdict"], pass_rate(summary)["base"]) == ("same", 1)
    assert any('changed the scorer "correct"' in note for note in summary["compare"]["notes"])


def test_scorers_of_live_state_grade_their_own_side_only_while_unchanged(project):
    source = """
        import app

        @tk.fixture
        def notes():
            return []

        @tk.eval(cases="cases.jsonl")
        def doubling(n, notes):
            notes.append(app.double(n))

        @doubling.score
        def noted(notes, n):
            return {}
    """
    start(project)
    project.eval(source.format("notes == [2 * n]"))
    project.git("switch", "main")
    project.commit()
    write_app(project, range(8))
    assert pass_rate(against_main(project, code=1))["base"] == 1
    project.eval(source.format("len(notes) == 1"))
    assert 'inspects "notes"' in against_main(project, code=3)["reasons"][0]


def test_a_crash_on_every_case_is_a_regression(project):
    start(project, cases=60)
    project.write("app.py", "def double(n):\n    raise KeyError('oops')\n")
    assert pass_rate(against_main(project, code=1))["cases"]["regressed"] == 60


def test_lost_cases_and_evals_lead_the_report_and_new_evals_are_new(project):
    project.eval("@tk.eval\ndef old():\n    pass\n", "old_eval.py")
    start(project)
    (project.root / "old_eval.py").unlink()
    project.eval("@tk.eval\ndef fresh():\n    assert False\n", "fresh_eval.py")
    write_app(project, [10, 11])
    write_cases(project, range(10))
    summary = against_main(project, "--limit", 5)
    assert pass_rate(summary)["cases"]["removed"] == 2
    assert summary["compare"]["new_evals"] == ["fresh"]
    lead = project.cli("show").stdout.split("pass rate")[0]
    assert "c10" in lead
    assert "old" in lead
    against_main(project, "--fail-on", "lost", code=1)


def test_skipping_the_cases_that_would_fail_is_no_pass(project):
    source = "@tk.eval(cases=[{{'n': n}} for n in range(20)])\ndef some(n):\n    return {}\n"
    project.eval(source.format("None"))
    branch_off(project)
    project.eval(source.format("tk.skip('later') if n < 8 else None"))
    assert "skipped" in against_main(project, code=3)["compare"]["lost"][0]


def test_each_project_is_compared(project):
    project.write("trialkit.toml", '[projects.a]\ninclude = ["a_*"]\n[projects.b]\ninclude = ["b_*"]')
    source = "@tk.eval(cases=[{{'n': n}} for n in range(8)])\ndef {}(n):\n    assert {}\n"
    project.eval(source.format("a", True), "a_eval.py")
    project.eval(source.format("b", True), "b_eval.py")
    branch_off(project)
    project.eval(source.format("b", False), "b_eval.py")
    compared = against_main(project, code=1)["compare"]
    assert [(each["eval"], each["diff"]) for each in compared["comparisons"]] == [("a", 0), ("b", -1)]
    assert (compared["verdict"], compared["lost"]) == ("worse", [])


def test_the_first_evals_of_a_project_pass_with_a_warning(project):
    write_app(project, [1])
    branch_off(project)
    write_eval(project)
    write_cases(project, range(3))
    summary = against_main(project)
    assert summary["compare"]["new_evals"] == ["doubling"]
    assert "nothing was compared" in summary["warnings"][0]


def test_an_eval_that_moved_is_still_compared(project):
    start(project)
    project.git("mv", "demo_eval.py", "moved_eval.py")
    write_app(project, range(8))
    against_main(project, "moved_eval.py", code=1)


def test_each_side_has_its_own_config_and_head_gives_the_keys(project):
    project.write("trialkit.toml", 'env = {FACTOR = "2"}\nmatrix = {model = ["a"]}')
    project.write(".env", "KEY=there")
    project.eval("""
        import os
        os.environ.setdefault("AT_IMPORT", os.environ["FACTOR"])

        @tk.eval(cases=[{"n": n} for n in range(1, 9)])
        def doubling(n, model):
            assert os.environ["KEY"] == "there"
            assert n * int(os.environ["AT_IMPORT"]) == 2 * n
    """)
    branch_off(project)
    project.write("trialkit.toml", 'env = {FACTOR = "3"}\nmatrix = {model = ["b"]}')
    found = pass_rate(against_main(project, code=1))
    assert (found["base"], found["base_variant"], found["head_variant"]) == (1, {"model": "a"}, {"model": "b"})


def test_a_bundle_or_a_folder_is_a_base_and_head_grades_it(project, tmp_path):
    start(project, broken=[0])
    project.run(code=1, env={"TRIALKIT_STORE": str(tmp_path / "results")})
    project.cli("export", tmp_path / "results", "-o", tmp_path / "base.zip", code=0)
    write_app(project, range(9))
    write_cases(project, reversed(range(11)))
    calls(project)
    found = pass_rate(project.run("--base", tmp_path / "base.zip", code=1))
    assert (found["cases"]["regressed"], found["cases"]["removed"]) == (8, 1)
    assert calls(project) == (0, 11)
    write_eval(project, scorer="output in (2 * n, -1)")
    assert pass_rate(project.run("--base", tmp_path / "results"))["base"] == 1


def test_one_budget_covers_both_sides_and_a_resume_finishes_both(project, provider):
    prices = "prices = {input = 1e6, output = 0}"
    project.write("trialkit.toml", f'[models.m]\nmodel = "openai/x"\nbase_url = "{provider.url}/v1"\n{prices}')
    project.eval("""
        @tk.eval(cases=[{"n": n} for n in range(6)])
        async def asking(n):
            await tk.model("m").chat(str(n))
    """)
    project.env["OPENAI_API_KEY"] = "sk-test"
    branch_off(project)
    each = project.run("--limit", 1, "--timeout", 99)["results"][0]["cost"]["usd"]
    stopped = against_main(project, "-j", 1, "--budget", 4 * each, code=3)
    assert len(provider.requests) == 1 + 4
    project.git("switch", "main")
    project.commit("main moves on")
    project.git("switch", "change")
    resumed = project.run("--resume", "--budget", 100 * each)
    assert len(provider.requests) == 1 + 12
    assert (resumed["run"], pass_rate(resumed)["n"]) == (stopped["run"], 6)
    assert resumed["compare"]["runs"] == stopped["compare"]["runs"]


def test_flags_that_need_a_base_or_clash_are_refused(project):
    start(project)
    assert "Add --base" in project.cli("run", "--fail-on", "lost", code=2).stderr
    write_eval(project, name="generated.py")
    assert "git can track" in project.cli("run", "generated.py", "--base", "main", code=2).stderr
    assert "empty" in project.cli("run", "--base", "", code=2).stderr
    project.cli("run", "--base", "main", "--until-decided", "--fail-on", "regression", code=2)
    assert '"correct"' in project.cli("run", "--base", "main", "--gate", "corect", code=2).stderr
    assert calls(project) == (0, 0)
    write_eval(project, scorer="dict(correct=True)")
    assert "trials are kept" in project.cli("run", "--base", "main", "--gate", "corect", code=2).stderr
    assert json.loads(project.cli("show", "--json").stdout)["status"] == "incomplete"


def test_from_python(project, monkeypatch):
    project.eval("@tk.eval(cases=[{'n': n} for n in range(9)])\ndef small(n):\n    assert n < 9\n")
    branch_off(project)
    project.eval("@tk.eval(cases=[{'n': n} for n in range(9)])\ndef small(n):\n    assert n < 8\n")
    monkeypatch.chdir(project.root)
    run = tk.run(base="main", confirm=False, fail_on="regression")
    assert run.exit_code == 1
    assert pass_rate(run.to_dict())["cases"]["regressed"] == 1
