"""Choosing what to run."""

import json

import pytest

EVALS = """
CASES = [{"id": "a", "tags": ["smoke"]}, {"id": "b", "tags": "smoke, slow"}, {"id": "c"}]
tk.eval(lambda: None, name="math", cases=CASES, suite="school")
tk.eval(lambda: None, name="chat", cases=[{"id": "d"}], tags=["slow"])
"""


@pytest.mark.parametrize(
    ("flags", "cases"),
    [
        (["-k", "MAT"], "abc"),
        (["-k", "not school"], "d"),
        (["--tag", "smoke and not slow"], "a"),
        (["--tag", "slow"], "bd"),
        (["--tag", "!(smoke || slow)"], "c"),
        (["--case", "c", "--case", "d"], "cd"),
        (["--limit", "1"], "ad"),
    ],
)
def test_filters(project, flags, cases):
    project.eval(EVALS)
    project.run(*flags)
    assert "".join(trial["case"] for trial in project.trials()) == cases


@pytest.mark.parametrize("flags", [["--tag", "smoke slow"], ["-k", "(math"], ["--limit", "0"], ["-j", "many"]])
def test_a_wrong_flag_is_named(project, flags):
    project.eval(EVALS)
    assert flags[1] in project.cli("run", *flags, code=2).stderr


def test_a_sample_follows_its_seed_and_survives_a_new_row(project):
    def sample(first, seed):
        project.eval(f"tk.eval(lambda: None, name='demo', cases=[{{'n': n}} for n in range({first}, 200)])")
        project.run("--sample", "10", "--seed", seed)
        return {trial["case"] for trial in project.trials()}

    drawn = sample(1, 0)
    assert len(drawn) == 10
    assert len(drawn & sample(0, 0)) >= 9
    assert drawn != sample(1, 1)


def test_a_limit_does_not_hide_a_broken_row(project):
    project.write("cases.jsonl", '{"id": 1}\n{"id": 2}\n{"id": \n')
    project.eval("tk.eval(lambda: None, name='demo', cases='cases.jsonl')")
    assert "cases.jsonl:3" in project.cli("run", "--limit", "1", code=2).stderr


def test_failed_runs_only_what_went_wrong(project):
    project.eval("""
        import os
        @tk.eval(cases=[{"id": n} for n in range(4)], matrix={"k": [1, 2]})
        def demo(id, k): assert "FIXED" in os.environ or k == 1 or id < 2
    """)
    project.run(code=1)
    project.run("--failed", "demo_eval.py", env={"FIXED": "1"})
    assert [(trial["case"], trial["variant"]) for trial in project.trials()] == [("2", {"k": 2}), ("3", {"k": 2})]
    assert "nothing failed" in project.cli("run", "--failed", code=2).stderr


def test_failed_finds_a_case_and_a_variant_whose_names_were_masked(project):
    project.env["SHOP_TOKEN"] = "t0ken-12345"
    project.eval("""
        @tk.eval(cases=[{"id": "of t0ken-12345"}, {"id": "plain"}], matrix={"k": ["t0ken-12345", "b"]})
        def demo(id, k): assert id == "plain" or k == "b"
    """)
    project.run(code=1)
    project.run("--failed", code=1)
    assert [(trial["case"], trial["variant"]) for trial in project.trials()] == [("of [masked]", {"k": "[masked]"})]


def test_a_temporary_run_stays_out_of_history(project):
    project.eval(EVALS)
    kept, temporary = project.run()["run"], project.run("--temporary")["run"]
    assert [run["id"] for run in json.loads(project.cli("runs", "--format", "json").stdout)] == [kept]
    assert project.trials()[0]["run"] == kept
    assert len(project.trials(temporary)) == 4
