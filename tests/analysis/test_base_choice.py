from datetime import datetime

import pytest

from trialkit.analysis.base_choice import choose_base, find_run_by_reference
from trialkit.errors import UsageError
from trialkit.records.runs import EvalInfo, GitState, Run, Selection


def make_run(id, day, branch="main", commit="aaaa11", dirty=False, evals=("math",), state="finished", **selection):
    dataset = "some cases" if selection else "all cases"
    infos = [EvalInfo(name, dataset, 9, [{}]) for name in evals]
    started = datetime(2025, 6, day, 12).astimezone().timestamp()
    return Run(id, started, infos, state, git=GitState(commit, branch, dirty), selection=Selection(**selection))


def base_of(head, *others):
    chosen = choose_base(head, [head, *others], repository=None)
    return chosen and chosen.run.id


@pytest.mark.parametrize(
    "unsuitable",
    [{"limit": 3}, {"case": ["a"]}, {"tag": "smoke"}, {"state": "interrupted"}, {"dirty": True}, {"branch": "mine"}],
)
def test_the_base_is_the_last_full_run_of_the_main_branch(unsuitable):
    head = make_run("head", 9, "mine", "bbbb22")
    assert base_of(head, make_run("later", 5, **unsuitable), make_run("full", 2), make_run("old", 1)) == "full"


def test_a_partial_run_is_never_the_base_of_a_full_one():
    assert base_of(make_run("head", 9), make_run("limited", 5, limit=3)) is None


def test_a_new_eval_does_not_make_a_branch_its_own_base():
    head, earlier = (make_run(id, day, "mine", "bbbb22", evals=("math", "new")) for id, day in (("h", 9), ("e", 8)))
    assert base_of(head, earlier, make_run("main", 1)) == "main"


def test_uncommitted_changes_are_compared_with_their_commit():
    head = make_run("head", 9, dirty=True)
    assert (
        base_of(head, make_run("edited", 8, dirty=True), make_run("other", 7, commit="cc"), make_run("own", 1)) == "own"
    )


def test_a_reference_stands_for_its_last_full_run():
    runs = [make_run("limited", 9, limit=3), make_run("mine", 6, "mine", "aaaa22"), make_run("b", 5), make_run("a", 1)]
    expected = {"main": "b", "AAAA1": "b", "mine": "mine", "2025-06-07": "mine", "main@2025-06-04": "a"}
    assert {text: find_run_by_reference(text, runs, None, None).id for text in expected} == expected
    for text, message in (("aaaa", "several commits"), ("2025-05-01", "no run of"), ("2025-13-45", "no run of")):
        with pytest.raises(UsageError, match=message):
            find_run_by_reference(text, runs, None, None)
