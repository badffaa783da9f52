import asyncio
from contextlib import closing

import pytest

from trialkit.records.scores import Score
from trialkit.scorers import contains, negate, weighted


def test_negate():
    assert negate(contains("sorry", "sorry")) == Score(False, 'expected the opposite of: contains "sorry"')
    assert negate(False).value is True
    assert negate(0.25).value == 0.75


def test_weighted_takes_every_kind_of_score_and_only_those_named():
    score = weighted({"a": True, "b": Score(0.5), "scores": 0.0, "other": 0}, a=2, b=1, scores=1, unused=0)
    assert score == Score(0.625, "weighs a 1 × 2, b 0.5 × 1, scores 0 × 1")


def test_a_mean_at_the_pass_mark_is_not_under_it():
    assert weighted({"a": 0.7, "b": 0.7}, a=0.1, b=0.2).value == 0.7


def test_an_absent_score_is_neither_zero_nor_left_out():
    with pytest.raises(ValueError, match='no score "b"'):
        weighted({"a": 1}, a=1, b=1)


@pytest.mark.parametrize("weights", [{}, {"a": 0}, {"a": -1}, {"a": float("nan")}, {"a": "1"}])
def test_bad_weights(weights):
    with pytest.raises(ValueError, match="weight"):
        weighted({"a": 1}, **weights)


@pytest.mark.parametrize("value", [None, 5, float("nan"), "yes", Score(2)])
def test_bad_scores(value):
    with pytest.raises(ValueError, match="from 0 to 1"):
        weighted({"a": value}, a=1)
    with pytest.raises(ValueError, match="from 0 to 1"):
        negate(value)


def test_a_judge_can_be_negated_and_must_still_be_awaited():
    async def judge():
        return Score(True, "it is rude")

    assert asyncio.run(negate(judge())) == Score(False, "expected the opposite of: it is rude")
    with pytest.raises(TypeError, match="never awaited"), closing(judge()) as due:
        bool(negate(due))
