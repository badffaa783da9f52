"""A score that is computed and then ignored cannot pass."""

import pytest
from support.comparing import Lab

import trialkit as tk
from trialkit.evals.unused_scores import find_unused_score
from trialkit.scorers import exact


def graded(output):
    return tk.scorers.exact(output, "b")


def verify(output):
    tk.scorers.contains(output, "b")


def bare():
    tk.scorers.exact("a", "b")


def imported():
    exact("a", "b"), "a message"


def imported_inside():
    from trialkit import scorers

    scorers.exact("a", "b")


def never_read():
    score = exact("a", "b")  # noqa: F841


def in_a_list():
    all(exact(each, "b") for each in "ab")


def from_a_helper():
    graded("a")


def inside_a_helper():
    verify("a")


async def judged():
    await tk.scorers.rubric("a", "is b", model="openai/m")


def honest():
    first, second = exact("a", "a"), exact("a", "b")
    assert first or second
    assert any([exact("a", each) for each in "ab"])  # noqa: C419
    assert not exact("a", "b")
    score = exact("a", "a")
    tk.check(score)
    _ = exact("a", "b")
    with pytest.raises(ValueError, match="empty"):
        tk.scorers.contains("a", [])


@pytest.mark.parametrize(
    "function", [bare, imported, imported_inside, never_read, in_a_list, from_a_helper, inside_a_helper, judged]
)
def test_an_ignored_score_is_found(function):
    failure = find_unused_score(function)
    assert "assert" in failure.message
    assert "test_unused_scores.py:" in failure.where


def test_a_forgotten_assert_is_an_error_and_honest_uses_pass(tmp_path):
    assert Lab(tmp_path).run(tk.eval(honest)).status == "passed"
    run = Lab(tmp_path).run(tk.eval(bare))
    assert run.exit_code == 3
    (trial,) = run.trials()
    assert "tk.scorers.exact(...)" in trial["error"]
    assert run.results[0].causes[0].cause.endswith(f":{bare.__code__.co_firstlineno + 1}")


@pytest.mark.parametrize("wrap", [lambda score: score, lambda score: {"exact": score}, lambda score: [score]])
def test_a_returned_failing_score_fails(tmp_path, wrap):
    @tk.eval
    def demo():
        tk.check(True, "it ran")
        return wrap(exact("a", "b"))

    run = Lab(tmp_path).run(demo)
    assert run.exit_code == 1
    assert run.results[0].causes[0].examples[0].detail == 'expected "b", got "a"'


def test_a_returned_score_is_an_output_where_a_scorer_grades_it(tmp_path):
    made = tk.eval(lambda: exact("a", "b"), name="judge")
    made.score(lambda output: output["value"] is False, name="agrees")
    assert Lab(tmp_path).run(made).status == "passed"


def test_a_scorer_that_ignores_a_score_errors(tmp_path):
    made = tk.eval(lambda: "a", name="demo")

    @made.score
    def both(output):
        exact(output, "b")
        return exact(output, "a")

    assert Lab(tmp_path).run(made).results[0].counts["errored"] == 1
