import pytest
from support.published import flips

from trialkit.stats.intervals import Interval
from trialkit.stats.paired import paired_difference, paired_test
from trialkit.stats.verdicts import combine_verdicts, decide_verdict


@pytest.mark.parametrize(
    ("units", "options", "expected"),
    [
        (flips(8, 0, 100), {}, "worse"),
        (flips(6, 0, 100), {}, "worse"),
        (flips(5, 0, 100), {}, "inconclusive"),
        (flips(0, 8, 100), {}, "better"),
        (flips(0, 8, 100), {"lower_is_better": True}, "worse"),
        (flips(8, 7, 100), {}, "inconclusive"),
        (flips(8, 7, 100), {"margin": 0.1}, "same"),
        (flips(0, 0, 10), {}, "inconclusive"),
        (flips(0, 0, 10), {"identical": True}, "same"),
        (flips(0, 0, 200), {}, "same"),
        (flips(8, 0, 5000), {}, "worse"),
        ([], {"identical": True}, "inconclusive"),
    ],
)
def test_verdict(units, options, expected):
    assert decide_verdict(paired_difference(units), paired_test(units), **options) == expected


def test_with_unequal_repeats_the_interval_must_agree():
    assert decide_verdict(Interval(-0.1, -0.3, 0.1, 0.1, 9), 0.01, equal_repeats=False) == "inconclusive"
    assert decide_verdict(Interval(-0.2, -0.3, -0.1, 0.1, 9), 0.01, equal_repeats=False) == "worse"


def test_overall_is_the_gravest():
    assert combine_verdicts(["same", "better"]) == "better"
    assert combine_verdicts(["better", "inconclusive"]) == "inconclusive"
    assert combine_verdicts(["inconclusive", "worse"]) == "worse"
    assert combine_verdicts([]) == "inconclusive"
