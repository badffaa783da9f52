import pytest
from hypothesis import given
from hypothesis import strategies as st

from trialkit.scorers import choice

PICKS = {
    "A": ["A", "a", "A.", "The answer is A because B is too slow.", "A is correct", "I think A", "I'd say (a)",
          "Answer: A\nB is slower.", "A because B is slow", "A) A dog"],
    "B": ["The answer is (B).", "**B**", " b\n", "B) Paris", "(B) Paris", "b. Paris", "B. Vitamin C", "Answer: b",
          r"$\boxed{\text{B}}$", "**Answer:** B", "It's B, not A.", "A is wrong, so B.", "I think it is B", "答案是B",
          "Option B is correct. Option A ignores friction.", "A. 1\nB. 2\nC. 3\n\nThe correct answer is B.",
          "The answer is A. Wait, the answer is B.", "<think>The answer is A</think>B", '{"answer": "B"}',
          {"answer": "B"}, "The answer is B, a mammal.", "B\n\nA cat is a mammal.", "The answer is:\n\nB. Paris"],
    "C": ["A good guess is C", "Answer: A good guess is C", "C, as in the U.S.A. at 5 °F"],
    "I": ["I", "The answer is I."],
    None: ["A or B", "The answer is A or B.", "The answer is (A) and (B)", "A/B", "A, B", "answer: a or b", "", None,
           "A. 1\nB. 2\nC. 3", "A) 1 B) 2", "I don't know", "The answer is a mystery", "Not B", "It cannot be B",
           "The answer is not B.", "The answer is A. The answer is B.", "Either B or C is correct", "A cat", "ABCD",
           "Neither A nor B", "B. Or maybe C", "Use C++ or C#", "The answer is B, or possibly C", 1,
           "The answer is A) Rome or B) Paris", "Answer:\nA. 1\nB. 2\nC. 3"],
}  # fmt: skip


@pytest.mark.parametrize(("reply", "pick"), [(reply, pick) for pick, replies in PICKS.items() for reply in replies])
def test_a_reply_passes_for_its_pick_alone(reply, pick):
    scores = {letter: choice(reply, letter) for letter in "ABCDI"}
    assert [letter for letter, score in scores.items() if score] == ([pick] if pick else [])
    assert all(score.reason for score in scores.values())


def test_reasons_tell_wrong_from_ambiguous_from_absent():
    assert choice("C", "(b)").reason == "expected B, got C"
    assert "ambiguous" in choice("B or C", "B").reason
    assert "no choice" in choice("Pass.", "B").reason


def test_options_let_either_side_give_the_text():
    options = ["Vitamin C", "Vitamin D", "Iron", "Iron oxide"]
    assert choice("It must be Vitamin C.", "A", options=options)
    assert not choice("It must be Vitamin C.", "C", options=options)
    assert choice("D", "iron oxide", options=options)
    assert choice("Surely iron oxide", "D", options=options)
    assert not choice("Iron or Vitamin D", "C", options=options)
    assert not choice("It is not iron", "C", options=options)
    assert not choice("It is 2.5", "A", options=[5, 6])


@pytest.mark.parametrize(
    ("expected", "options"),
    [(1, None), ("", None), (None, None), ("Paris", None), ("E", ["x1", "x2"]), ("A", "AB"), ("A", []), (1, [1, 2])],
)
def test_an_unusable_expected_value_is_an_error(expected, options):
    with pytest.raises(ValueError, match=r"give a letter|options must"):
        choice("A", expected, options=options)


@given(st.lists(st.sampled_from([*"ABCIa().,*\n ", " or ", "answer is ", "not "])).map("".join))
def test_no_reply_passes_for_two_letters(reply):
    assert sum(bool(choice(reply, letter)) for letter in "ABCI") <= 1
