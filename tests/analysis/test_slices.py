"""`slice=` and `version=`, which an eval sets for its summary."""

import json

import pytest

import trialkit as tk

EVAL = """
    CASES = [
        {"id": "a", "tags": ["even", "small"], "n": 2},
        {"id": "b", "tags": ["small"], "n": 1},
        {"id": "c", "tags": ["even"], "n": 0},
        {"id": "d", "n": 4},
    ]

    @tk.eval(cases=CASES, slice="tags", version=1, repeats=2, fail_under=0)
    def halves(n):
        return 4 / n

    @halves.score
    def small(output):
        return output <= 2
"""


def test_each_value_gets_its_pass_rate_wherever_the_summary_is_shown(project):
    project.eval(EVAL)

    (result,) = project.run("--markdown", "run.md", code=3)["results"]

    figures = [(each["value"], each["cases"], each["errored"], each["pass_rate"]["mean"]) for each in result["slices"]]
    assert figures == [("even", 2, 2, 0.5), ("small", 2, 0, 0.5), ("(none)", 1, 0, 1)]
    project.cli("report", "-o", "run.html", code=0)
    assert "Pass rate by slice" in (project.root / "run.md").read_text()
    assert "Pass rate by slice" in (project.root / "run.html").read_text()


def test_a_comparison_names_a_change_of_version(project):
    project.eval(EVAL)
    project.run("--limit", 2)
    project.eval(EVAL.replace("version=1", "version=2"))
    project.run("--limit", 2)

    differed = json.loads(project.cli("compare", "last~1", "last", "--json").stdout)["differed"]

    assert "halves: version: 1 → 2" in differed
    assert 'halves: scorer "small" changed' in differed


def test_a_field_with_no_values_or_too_many_is_reported_before_the_run(project):
    project.eval(EVAL.replace('slice="tags"', 'slice="topic"'))
    assert "no selected case has a value" in project.cli("run", "--dry-run", code=0).stdout

    project.eval("@tk.eval(cases=[{'n': n} for n in range(501)], slice='n')\ndef many(n): pass")
    assert "over 500 values" in project.cli("run", code=2).stderr


@pytest.mark.parametrize("options", [{"slice": ["a"]}, {"version": 1.5}])
def test_bad_options_are_refused(options):
    with pytest.raises(tk.UsageError, match=f"{next(iter(options))}="):
        tk.eval(name="bad", **options)(lambda: None)
