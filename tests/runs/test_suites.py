"""Selecting by suite, and suites in a JUnit report."""

from xml.etree import ElementTree

import pytest

import trialkit as tk

EVALS = """
@tk.eval(suite="math", cases=[{"id": "one", "n": 1}, {"id": "two", "n": 2}])
def adds(n):
    assert n == 1

@tk.eval(suite="math-hard")
def integrates(): ...

@tk.eval(suite="math")
def counts(): ...

@tk.eval
def mathematics(): ...
"""


def test_a_suite_is_selected_by_its_exact_name(project):
    project.eval(EVALS)
    assert [result["eval"] for result in project.run("--suite", "math", code=1)["results"]] == ["adds", "counts"]
    both = project.run("--suite", "math", "--suite", "math-hard", "-k", "not adds")
    assert [result["eval"] for result in both["results"]] == ["integrates", "counts"]


def test_a_misspelt_suite_is_refused_even_beside_a_real_one(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    counts = tk.eval(lambda: None, name="counts", suite="math")
    with pytest.raises(tk.UsageError, match=r'no suite "Math".*Did you mean "math"'):
        tk.run(counts, suite=["math", "Math"])


def test_the_evals_of_other_suites_are_not_lost_coverage(project):
    project.eval(EVALS)
    project.commit()
    comparison = project.run("--suite", "math-hard", "--base", "main")["compare"]
    assert (comparison["lost"], [row["eval"] for row in comparison["comparisons"]]) == ([], ["integrates"])


def test_junit_groups_by_suite_and_names_an_eval_without_cases_after_itself(project):
    project.eval(EVALS)
    project.cli("run", "--junit", "report.xml", code=1)
    suites = ElementTree.parse(project.root / "report.xml").getroot()
    assert [(suite.get("name"), suite.get("tests"), suite.get("failures")) for suite in suites] == [
        ("math", "3", "1"),
        ("math-hard", "1", "0"),
        ("mathematics", "1", "0"),
    ]
    names = [(test.get("classname"), test.get("name")) for test in suites[0]]
    assert names == [("adds", "one"), ("adds", "two"), ("counts", "counts")]
