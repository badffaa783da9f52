"""`run --base`: what it learns beyond the trials, and manual grades on either side."""

import json
import shlex

import pytest
from support.branches import against_main, branch_off, pass_rate, start, write_app, write_cases, write_eval
from support.in_process import in_process  # noqa: F401


def shown(project):
    return json.loads(project.cli("show", "--json").stdout)


def test_the_two_sides_compare_as_they_did_and_follow_manual_grades(project, tmp_path):
    start(project)
    write_app(project, [3])
    project.commit()
    compared = against_main(project, code=1)["compare"]
    assert 'files: "app.py"' in compared["differed"]
    assert json.loads(project.cli("compare", *compared["runs"], "--json", code=1).stdout) == compared

    project.cli("export", "-o", bundle := tmp_path / "my run.zip", code=0)
    printed = project.cli("compare", compared["runs"][0], bundle, code=1, env={"COLUMNS": "400"}).stdout
    hint = printed.split("trialkit show")[-1].split("read the first")[0]
    project.cli("show", *shlex.split(hint), code=0, env={"TRIALKIT_STORE": str(tmp_path / "empty")})

    at_base, at_head = (compared["changed_cases"][0][side]["trial"] for side in ("base", "head"))
    for trial, grade, status in (
        (at_head, "pass", "passed"),
        (at_head, "clear", "failed"),
        (at_base, "fail", "passed"),
    ):
        assert status in project.cli("grade", trial, grade, code=0).stdout
        assert shown(project)["status"] == status

    elsewhere = {"TRIALKIT_STORE": str(tmp_path / "elsewhere")}
    project.cli("import", bundle, code=0, env=elsewhere)
    project.cli("export", "-o", bundle, code=0)
    project.cli("import", bundle, code=0, env=elsewhere)
    assert json.loads(project.cli("show", "--json", env=elsewhere).stdout)["status"] == "passed"


def test_overrides_of_a_stored_base_are_not_taken_for_a_change(project, tmp_path):
    start(project, broken=range(7))
    stored = project.run(code=1)["run"]
    (sheet := tmp_path / "grades.csv").write_text("case,grade\n" + "".join(f"c{n},pass\n" for n in range(7)))
    project.cli("grade", "--file", sheet, code=0)
    for base in ("main", stored):
        assert project.run("--base", base)["compare"]["verdict"] == "same"


def test_outputs_that_make_a_scorer_raise_at_head_alone_are_no_pass(project):
    start(project)
    write_eval(project, scorer="1 / (output + 1) > 0")
    write_app(project, [3])
    (reason,) = against_main(project, "--max-errors", 1, code=3)["reasons"]
    assert "errored at head alone" in reason and "ZeroDivisionError" in reason and '"c3"' in reason
    write_eval(project, scorer="1 / (n != 3) > 0")
    against_main(project, "--max-errors", 1)


@pytest.mark.parametrize(("until", "code"), [(1, 0), (99, 3)])
def test_an_outside_error_at_head_alone_passes_only_if_it_goes_away(project, until, code):
    source = """
        from trialkit.errors import OutsideError

        @tk.eval(cases=[{{"n": n}} for n in range(4)])
        def asking(n, trial):
            if n == 0 and trial.repeat < {}:
                raise OutsideError("provider", "400 too long")
    """
    project.eval(source.format(0))
    branch_off(project)
    project.eval(source.format(until))
    assert pass_rate(against_main(project, "--max-errors", 1, code=code))["cases"]["not_comparable"] == 1


def test_a_variant_or_a_scorer_that_head_dropped_is_lost(project):
    source = """
        @tk.eval(cases="cases.jsonl", matrix={{"model": {}}})
        def echo(n, model):
            return n

        @echo.score
        def kept(output):
            return True
    """
    write_cases(project, range(3))
    project.eval(source.format(["a", "b"]) + "    @echo.score\n        def strict(output):\n            return True\n")
    branch_off(project)
    assert against_main(project, "--set", "model=a", "--fail-on", "lost")["compare"]["lost"] == []
    project.eval(source.format(["a"]))
    summary = against_main(project, "--fail-on", "lost", code=1)
    assert summary["compare"]["lost"] == ["echo (model=b): only base has it", 'echo: no longer scored on "strict"']
    assert summary["compare"]["unpaired"] == [{"side": "base", "eval": "echo", "variant": {"model": "b"}}]
    assert pass_rate(summary)["verdict"] == "same"
