import pytest

from trialkit.scorers import classification


def test_always_giving_the_common_label_shows():
    result = classification(["ham"] * 100, ["ham"] * 95 + ["spam"] * 5)
    assert result.pop("confusion") == {"ham": {"ham": 95}, "spam": {"ham": 5}}
    assert result == pytest.approx({"accuracy": 0.95, "precision": 0.475, "recall": 0.5, "f1": 95 / 195})


def test_a_positive_label_may_be_falsy():
    result = classification([0, 0, 0, 1, 1], [0, 1, 1, 0, 1], positive=0)
    assert (result["precision"], result["recall"], result["f1"]) == pytest.approx((1 / 3, 1 / 2, 0.4))


def test_stray_outputs_are_misses_and_not_classes():
    result = classification(["a\n", None, ["b"], "b"], ["a", "a", "b", "b"])
    assert result["confusion"] == {"a": {"a": 1, "null": 1}, "b": {'["b"]': 1, "b": 1}}
    assert (result["precision"], result["recall"]) == (1, 0.5)


def test_labels_from_a_csv_file_match_typed_outputs_but_true_is_not_1():
    assert classification([1, 2.0, True], ["1", "2", "TRUE"])["accuracy"] == 1
    assert classification([1, True], [1, 1])["accuracy"] == 0.5


def test_a_resample_with_no_positives_does_not_raise():
    assert classification(["ham"], ["ham"], positive="spam")["f1"] == 0


@pytest.mark.parametrize(
    ("outputs", "labels", "positive"),
    [([], [], None), ([1], [1, 2], None), ("ab", "ab", None), ([1], [None], None), (["a", "b"], ["a", "b"], "A")],
)
def test_bad_input(outputs, labels, positive):
    with pytest.raises(ValueError, match="label"):
        classification(outputs, labels, positive=positive)
