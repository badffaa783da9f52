"""`run --base` does not pass on a baseline that could not have shown a regression."""

import json

import pytest
from support.branches import against_main, branch_off, calls, pass_rate, start, write_app, write_cases, write_eval
from support.in_process import in_process  # noqa: F401

from trialkit.pages.links import ServerLinks
from trialkit.pages.rendering import render_content
from trialkit.pages.routes import build_page
from trialkit.pages.site import Site
from trialkit.store.database import Store

NEW_SCORER = "output == f'={2 * n}'"


def change_format(project, broken=()):
    project.write("app.py", f"def double(n):\n    return '=?' if n in {list(broken)} else f'={{2 * n}}'\n")


def scorer_change(summary):
    return next(each for each in summary["compare"]["scorer_changes"] if each["measure"] == "pass_rate")


@pytest.mark.parametrize("flags", [(), ("--no-confirm",), ("--until-decided",)])
def test_a_new_format_and_scorer_do_not_hide_broken_cases(project, tmp_path, flags):
    start(project, cases=30)
    change_format(project, broken=range(20))
    write_eval(project, scorer=NEW_SCORER)
    summary = against_main(project, *flags, "--markdown", tmp_path / "m.md", code=3)
    change = scorer_change(summary)
    assert (change["base_own"], change["base"], len(change["hidden"])) == (1, 0, 20)
    assert summary["compare"]["verdict"] == pass_rate(summary)["verdict"] == "inconclusive"
    assert "| doubling | pass rate | 100.0% | 0.0% | 33.3% |" in (tmp_path / "m.md").read_text()
    assert "by its own scorers" in project.cli("compare", *summary["compare"]["runs"], code=3).stdout


def test_a_few_cases_hidden_by_a_new_scorer_are_confirmed(project):
    start(project)
    change_format(project, broken=[3])
    write_eval(project, scorer=NEW_SCORER)
    assert '"c3"' in against_main(project, code=3)["reasons"][0]


def test_a_new_format_that_breaks_nothing_passes_and_is_not_called_better(project):
    start(project, broken=[0])
    change_format(project, broken=[0])
    write_eval(project, scorer=NEW_SCORER)
    assert against_main(project)["compare"]["verdict"] == "inconclusive"


def test_a_stored_base_shows_its_own_score_too(project):
    start(project)
    stored = project.run()["run"]
    write_eval(project, scorer="output == 2 * n and n < 4")
    assert project.run("--base", stored)["compare"]["verdict"] == "same"
    change_format(project, broken=range(8))
    write_eval(project, scorer=NEW_SCORER)
    assert scorer_change(project.run("--base", stored, code=3))["base_own"] == 1


def test_a_stricter_scorer_alone_passes_even_if_outputs_vary(project):
    start(project)
    write_eval(project, scorer="output == 2 * n and n < 4")
    assert against_main(project)["compare"]["verdict"] == "same"

    project.write("app.py", "import uuid\n\ndef double(n):\n    return [2 * n, uuid.uuid4().hex]\n")
    write_eval(project, scorer="output[0] == 2 * n")
    project.git("switch", "main")
    project.commit()
    write_eval(project, scorer="output[0] == 2 * n and n < 4")
    change = scorer_change(against_main(project))
    assert (change["base_own"], change["diff"], change["hidden"]) == (1, 0, [])


def test_a_scorer_that_changed_in_another_module_hides_nothing(project):
    start(project)
    project.write("checks.py", "def right(output, n):\n    return output == 2 * n\n")
    write_eval(project, scorer="__import__('checks').right(output, n)")
    project.git("switch", "main")
    project.commit()
    project.write("checks.py", f"def right(output, n):\n    return {NEW_SCORER}\n")
    change_format(project, broken=range(5))
    assert len(scorer_change(against_main(project, code=3))["hidden"]) == 5


def test_rewritten_expected_answers_hide_nothing(project):
    def write_expected(form):
        rows = [{"id": f"c{n}", "n": n, "expected": form(2 * n)} for n in range(12)]
        project.write("cases.jsonl", "".join(json.dumps(row) + "\n" for row in rows))

    write_app(project)
    write_expected(int)
    project.eval("""
        import app

        @tk.eval(cases="cases.jsonl")
        def doubling(n, expected):
            assert app.double(n) == expected
    """)
    branch_off(project)
    write_expected("={}".format)
    change_format(project, broken=range(5))
    assert "head rewrote 12 cases" in against_main(project, code=3)["reasons"][0]
    change_format(project)
    against_main(project)


@pytest.mark.parametrize(
    "edit",
    [
        "prompt.write_text('edited')",
        "prompt.write_text('edited'); prompt.write_text('original')",
        "prompt.with_name('second.txt').write_text('added')",
    ],
)
def test_a_run_whose_files_were_edited_meanwhile_is_dirty_and_not_reused(project, edit):
    start(project)
    project.write("prompt.txt", "original")
    project.write(
        "app.py",
        f"""
        import os, pathlib

        def double(n):
            if n == 5 and os.environ.get("EDIT"):
                prompt = pathlib.Path(__file__).with_name("prompt.txt")
                {edit}
            return 2 * n
        """,
    )
    project.git("switch", "main")
    project.commit()
    assert "marked dirty" in project.run(env={"EDIT": "1"})["warnings"][0]
    assert "dirty" in project.cli("share", "-o", project.root.parent, code=2).stderr
    project.git("checkout", "--", ".")
    (project.root / "second.txt").unlink(missing_ok=True)
    calls(project)
    against_main(project)
    assert calls(project) == (12, 12)


def test_an_app_that_writes_a_log_leaves_its_run_clean(project):
    start(project)
    assert project.run(env={"CALLS": str(project.root / "calls.log")})["warnings"] == []


TWO_EVALS = """
    import app

    @tk.eval(cases="cases.jsonl")
    def small(n):
        assert app.double(n) == 2 * n

    @tk.eval(cases="cases.jsonl")
    def big(n):
        assert n >= 0
"""


def test_an_eval_that_a_stored_base_left_out_is_not_new(project):
    start(project)
    project.eval(TWO_EVALS)
    part = project.run("-k", "big")["run"]
    write_app(project, range(12))
    summary = project.run("--base", part, code=3)
    assert summary["compare"]["new_evals"] == []
    assert "small: base never ran this eval" in summary["reasons"][0]
    head = project.run(code=1)["run"]
    assert "never ran" in project.cli("compare", part, head, code=3).stdout

    project.eval("@tk.eval\ndef fresh():\n    pass\n", "fresh_eval.py")
    assert project.run("--base", part, "-k", "big or fresh")["compare"]["new_evals"] == ["fresh"]


def test_git_tells_a_new_file_from_one_that_base_did_not_search(project):
    project.eval(TWO_EVALS, "other_eval.py")
    start(project)
    part = project.run("demo_eval.py")["run"]
    project.run("--base", part, code=3)
    project.eval("@tk.eval\ndef fresh():\n    pass\n", "fresh_eval.py")
    assert project.run("demo_eval.py", "fresh_eval.py", "--base", part)["compare"]["new_evals"] == ["fresh"]


def test_cases_and_variants_that_a_stored_base_left_out_are_not_new(project):
    start(project)
    part = project.run("--limit", 4)["run"]
    write_app(project, range(4, 12))
    assert "never ran 8 cases" in project.run("--base", part, code=3)["reasons"][0]
    project.run("--base", part, "--limit", 4)

    project.eval('@tk.eval(matrix={"model": ["a", "b"]})\ndef asking(model):\n    assert model == "a"\n')
    part = project.run("--set", "model=a")["run"]
    assert "model=b" in project.run("--base", part, code=3)["reasons"][0]


def test_no_pass_on_either_side_is_no_verdict_or_a_warning(project):
    start(project, broken=range(12))
    assert "no case passes on either side" in against_main(project, code=3)["reasons"][0]
    project.eval(TWO_EVALS)
    project.git("switch", "main")
    project.commit()
    warnings = against_main(project)["warnings"]
    assert any(warning.startswith("small: no case passes") for warning in warnings)


def test_first_evals_that_all_fail_are_no_pass(project):
    write_app(project, range(3))
    branch_off(project)
    write_eval(project)
    write_cases(project, range(3))
    assert "no case passes" in against_main(project, code=3)["reasons"][0]


@pytest.mark.parametrize(
    ("scorer", "gate", "refused"),
    [
        ("tk.scorers.exact(output, 2 * n)", "exact", True),
        ("{'near': True, 'far': True}", "neer", True),
        ("{'near': True, 'far': True}", "near", False),
        ("{f'top{k}': True for k in (1, 5)}", "top5", False),
    ],
)
def test_an_unknown_gate_is_refused_before_any_trial(project, scorer, gate, refused):
    start(project, cases=2)
    write_eval(project, scorer=scorer)
    done = project.cli("run", "--base", "main", "--gate", gate, code=2 if refused else 0)
    assert (f"--gate {gate}: the measures are" in done.stderr) == refused
    assert calls(project) == ((0, 0) if refused else (2, 2))


@pytest.mark.parametrize("name", ["'size'", "'SIZE'.lower()"])
def test_a_metric_of_the_app_may_be_gated(project, name):
    start(project, cases=2)
    project.write("app.py", f"import trialkit as tk\n\ndef double(n):\n    tk.metric({name}, n)\n    return 2 * n\n")
    project.git("switch", "main")
    project.commit()
    against_main(project, "--gate", "size")


def test_a_gain_that_is_due_to_the_scorer_fails_on_inconclusive(project):
    start(project)
    change_format(project)
    write_eval(project, scorer=NEW_SCORER)
    against_main(project, "--fail-on", "inconclusive", code=1)


def test_lost_coverage_that_cannot_be_known_is_no_pass(project):
    project.eval("@tk.eval\ndef old():\n    pass\n\nimport not_installed\n", "old_eval.py")
    start(project, cases=2)
    (project.root / "old_eval.py").unlink()
    against_main(project)
    assert "cannot be checked" in against_main(project, "--fail-on", "lost", code=3)["reasons"][0]


def test_a_base_that_passes_nothing_gets_a_warning(project):
    start(project, cases=2, broken=range(2))
    write_app(project)
    assert "base passes no case" in against_main(project)["warnings"][0]


def test_base_shows_its_own_score_where_the_new_scorer_raises_on_its_outputs(project):
    start(project, cases=30)
    change_format(project, broken=range(20))
    write_eval(project, scorer="output[1:] == str(2 * n)")
    summary = against_main(project, code=3)
    assert scorer_change(summary)["base_own"] == 1
    with Store(project.root / ".trialkit") as store:
        site = Site(store, ServerLinks())
        page = render_content(site, build_page(site, "/compare", {"head": summary["run"]}))
    assert "base, by its own scorers" in page
