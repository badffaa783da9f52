import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trialkit.pages.text_diff import MAX_DIFF_CHARACTERS, diff_words


@pytest.mark.parametrize("sentences", [100, 6000])
def test_changes_are_found_anywhere_in_a_long_text_and_the_rest_is_folded(sentences):
    base = [f"Sentence number {n} is fine." for n in range(sentences)]
    head = list(base)
    for index in (1, sentences // 2, sentences - 2):
        head[index] = head[index].replace("fine", "broken")
    diff = diff_words(" ".join(base), " ".join(head))
    assert diff.changes == ("fine",) * 3 + ("broken",) * 3
    assert sum(len(segment.text) for segment in diff.head if segment.kind == "plain") < 1200
    assert sum(len(segment.text) for segment in diff.head if segment.kind == "folded") <= MAX_DIFF_CHARACTERS


@settings(max_examples=60, derandomize=True, deadline=None)
@given(*[st.lists(st.sampled_from(["a ", "b.", "\n", "é", "long " * 150]), max_size=8).map("".join)] * 2)
def test_each_side_keeps_all_of_its_text(base, head):
    diff = diff_words(base, head)
    assert ["".join(segment.text for segment in side) for side in diff] == [base, head]
