import json
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from trialkit.scorers import number

RIGHT = {
    1000: ["1,000", "$1000.00", "1000.", "1 000", "1\u202f000", r"\boxed{1{,}000}", r"$1\,000$", "1e3", "1k", 1000.0,
           "1 × 10³", r"1 \times 10^{3}", "１０００", "答案是1000元", "1 thousand", r"\$1,\!000", Decimal("1E+3")],
    5: ["5", "**5**", "_5_", "+5", "- 5", "5kg", "5 m^2", "5 cm²", "5 tons of CO2", "It is 5, not 6.", "x = 5", "10/2",
        "The answer is 5 apples for 3 people.", "Answer: 2 + 3 = 5", "**Final answer:**\n$5 over 2 days",
        "#### 1. Add\n2+3=5", "#### 5\nThat took 2 steps", r"So \boxed{5}, in 2 steps", r"\boxed{\text{5}} in 2",
        "<think>The answer is 4</think>5", "It rose from 3 to 5", "Well...5", '{"answer": 5, "steps": 2}',
        "The answer is 4. No, the answer is 5.", r"5^\circ", np.int64(5), "3 + 2 = 5", "The answer is 5.\n- 2 left"],
    -5: ["-5", "−5", "–5", "-$5", "$-5", "x=-5", "(-5)", "negative 5", "The answer is -5 after 2 days", r"\boxed{-5}"],
    0.5: [".5", "1/2", "½", r"\frac{1}{2}", r"\dfrac12", "50%", "5e-1", "50 percent", r"50\%", Fraction(1, 2)],
    -0.5: ["-.5", r"-\frac{1}{2}", r"\frac{-1}{2}", "-1/2"],
    1.5: ["1 1/2", "1½", r"1\frac{1}{2}", "The answer is 1 1/2 cups for 2"],
    0: ["0", "0.0", "-0", 0],
    0.3: [0.1 + 0.2],
    "50%": ["50", "0.5", "50 %"],
    2_500_000: ["2.5 million", "$2.5M", "25,00,000"],
    10**30 + 1: [str(10**30 + 1)],
}  # fmt: skip
WRONG = {
    5: ["25", "-5", "−5", "5.5", "0.5", ".5", "1/5", "3-5", "3–5",
        "3 - 5", "3 to 5", "4 or 5", "between 3 and 5", "1,5",
        "The answer is 5 or 6", "The answer is 5-7", "5 million", "5k", "2^5", "5²", "√5", r"\sqrt{5}", r"5\pi", "2+5",
        "1.2.5", "12:05", "2024-01-05",
        "The answer is not 5", "GPT-5", "five", "", None, [5], {"a": 5}, "5/0",
        "The answer is 6. Check: 6 - 1 = 5", r"\frac{x}{5}", "<think>so 5", "5e999999999999",
        "9" * 20_000, "Not 5",
        r"\boxed{x} from 5", "The answer is 5, 6 or 7", "10 -5", "**4** or **5**", "GPT-3.5",
        "Answer: 5 figs + 2 figs = 7"],
    -5: ["5", "3-5", "10 -5"],
    1: [True, float("nan"), float("inf")],
    0: [False, "", None, "1,000", "1 000", 1e-30],
    "50%": ["0.5%"],
    10**30 + 1: [str(10**30), 1e30],
}  # fmt: skip


def rows(table):
    return [pytest.param(out, want, id=f"{want}:{out!r:.40}") for want, outs in table.items() for out in outs]


@pytest.mark.parametrize(("output", "expected"), rows(RIGHT))
def test_right_answers(output, expected):
    score = number(output, expected)
    assert score.value is True, score.reason


@pytest.mark.parametrize(("output", "expected"), rows(WRONG))
def test_wrong_answers_fail_with_a_short_reason(output, expected):
    score = number(output, expected)
    assert score.value is False
    assert 0 < len(score.reason) < 300


@pytest.mark.parametrize("expected", [None, "", "many", True, float("nan"), "3-5", [5], "1/0"])
def test_an_unusable_expected_value_is_an_error(expected):
    with pytest.raises(ValueError, match="give one number"):
        number("5", expected)


def test_tolerances_include_their_ends():
    assert number("3.15", 3.14, abs_tol=0.01)
    assert not number("3.151", 3.14, abs_tol=0.01)
    assert number("-103", -100, rel_tol=0.03)
    assert not number("104", 100, rel_tol=0.03)
    with pytest.raises(ValueError, match="tolerance"):
        number("1", 1, abs_tol=-1)


def test_numbers_past_the_limit_of_int_and_float():
    assert number("1" + "0" * 5000, 10**5000)
    assert not number("1e400", "2e400")


@given(st.integers(-(10**40), 10**40), st.sampled_from(["{}", "{:,}", "So it costs ${:,}.", "\\boxed{{{}}} of 3"]))
def test_an_integer_equals_only_itself(value, form):
    assert number(form.format(value), value)
    assert not number(form.format(value), value + 1)


@given(st.text("0123456789-+.,/ e^%$\\{}½²x", max_size=30) | st.text())
def test_no_output_raises(text):
    assert number(text, 7).reason


@pytest.fixture(scope="module")
def gsm8k(shared):
    files = (shared / "data/gsm8k" / name for name in ("test.jsonl", "example_model_solutions.jsonl"))
    return [[json.loads(line) for line in file.read_text().splitlines()] for file in files]


def test_gsm8k_gives_the_same_answers_in_both_its_forms(gsm8k):
    assert all(number(row["ground_truth"], test["answer"]) for test, row in zip(*gsm8k, strict=True))


@pytest.mark.parametrize(
    ("system", "correct"),
    [("6b_finetuning", 286), ("6b_verification", 515), ("175b_finetuning", 458), ("175b_verification", 742)],
)
def test_gsm8k_agrees_with_its_published_labels(gsm8k, system, correct):
    tests, solutions = gsm8k
    labels = [row[system]["is_correct"] for row in solutions]
    assert sum(labels) == correct
    scores = [number(row[system]["solution"], test["answer"]) for row, test in zip(solutions, tests, strict=True)]
    assert [score.value for score in scores] == labels
