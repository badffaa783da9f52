import pytest

from trialkit.scorers import edit_similarity, token_f1


@pytest.mark.parametrize(
    ("output", "expected", "value"),
    [("The Eiffel Tower!", "eiffel tower", 1), ("in Paris, France", "Paris", 0.5), ("go go go", "go", 0.5),
     ("Rome", ["Paris", "Rome"], 1), ("", "", 1), ("", "A", 0), ("the", "a", 0), ("-5", 5, 0), ("5.5", "55", 0),
     ("$1,000.", 1000, 1), ("0", 0, 1), ("東京都", "東京", 0.8), (None, "null", 0)],
)  # fmt: skip
def test_token_f1(output, expected, value):
    score = token_f1(output, expected)
    assert score.value == pytest.approx(value)
    assert score.reason


def test_edit_similarity():
    score = edit_similarity("kitten", "sitting")
    assert (score.value, score.reason) == (4 / 7, '"kitten" is 3 edits from "sitting"')
    assert edit_similarity("", "").value == 1
    assert edit_similarity("ROME\n", ["Paris", "Rome"], ignore_case=True).value == 1
    assert edit_similarity(None, "null").value == 0
    with pytest.raises(ValueError, match="too long"):
        edit_similarity("a" * 10**6, "b" * 10**6)


@pytest.mark.parametrize("scorer", [token_f1, edit_similarity])
@pytest.mark.parametrize("expected", [None, []])
def test_nothing_expected_is_an_error(scorer, expected):
    with pytest.raises(ValueError, match="give"):
        scorer("text", expected)
