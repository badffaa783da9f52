import re
import subprocess
import sys

import pytest

from trialkit.scorers import contains, contains_any, contains_none, exact, regex


@pytest.mark.parametrize(
    ("output", "expected"),
    [(0, 0), (False, False), ("", ""), (None, None), (" Paris\n", "Paris"), ("e\u0301", "é"), ("a\r\nb", "a\nb"),
     (1.0, 1), ("5", 5), (5, "5"), (True, "TRUE"), ('{"a": [1]}', {"a": (1,)})],
)  # fmt: skip
def test_exact_passes(output, expected):
    assert exact(output, expected).value is True


@pytest.mark.parametrize(
    ("output", "expected"),
    [(True, 1), (0, False), ("", 0), (None, ""), ("", None), (None, "null"), ([True], [1]), ({"a": 0}, {"a": False}),
     ("007", 7), ("5.0", "5"), ("25", 5), ("paris", "Paris"), ("true", 1), ("[" * 100_000, [])],
    ids=lambda value: repr(value)[:20],
)  # fmt: skip
def test_exact_fails(output, expected):
    score = exact(output, expected)
    assert score.value is False
    assert score.reason.startswith("expected ")


def test_exact_shows_where_long_texts_part():
    assert 'from character 501, expected "c", got "b"' in exact("a" * 500 + "b", "a" * 500 + "c").reason
    assert exact("STRASSE", "straße", ignore_case=True)


def test_all_any_and_none():
    text = "Refunds take 5 days."
    assert contains(text, ["Refunds", "days"])
    assert contains(text, ["Refunds", "weeks"]).reason == 'lacks "weeks"'
    assert contains_any(text, ["weeks", "days"])
    assert not contains_any(text, "sad")  # Its letters are all there.
    assert contains_none(text, {"weeks"})
    assert contains_none(text, ["weeks", "days"]).reason == 'contains "days"'
    assert contains(text, "refund", ignore_case=True)
    assert not contains(text, "Refund", whole_words=True)


def test_a_number_is_found_only_whole():
    assert [text for text in ["25", "-5", "5.5", "0.5", "5,000", "50"] if contains(text, 5)] == []
    assert all(contains(text, 5) for text in ["5", "It is 5.", "5.0", "SKU-5", "No.5"])
    assert contains("0 left", 0)
    assert contains("$2.50", 2.5)


def test_data_is_searched_without_json_escapes():
    assert not contains_none({"reply": ['say "no"']}, 'say "no"')


@pytest.mark.parametrize("scorer", [contains, contains_any, contains_none, regex])
def test_nothing_to_look_for_is_an_error_and_no_output_fails(scorer):
    for expected in ([], "", [""], None, [None], {"a": 1}, float("nan")):
        with pytest.raises(ValueError, match=r"\w"):
            scorer("text", expected)
    assert scorer(None, "null").value is False


def test_regex():
    assert regex("order 123", r"\d+")
    assert not regex("order 123", r"\d+", full=True)
    assert regex("123\n", r"\d+", full=True)
    assert regex("A\nB", re.compile("a.b", re.DOTALL), ignore_case=True)
    with pytest.raises(ValueError, match="use contains"):
        regex("x", "(")


def test_importing_scorers_and_wilson_loads_no_heavy_library():
    code = (
        "import sys, trialkit.scorers, trialkit.stats.bootstrap, trialkit.stats.intervals as i;"
        "i.mean_interval([(1, 1)], True);"
        "assert not {'numpy', 'scipy', 'jsonschema', 'rapidfuzz'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
