from itertools import permutations

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import binomtest
from support.published import differences, flips, gsm8k_passes, reference, tau_rewards

from trialkit.stats.paired import holm_adjust, paired_difference, paired_test
from trialkit.stats.verdicts import decide_verdict


def test_the_six_gsm8k_pairs(shared):
    passes, pairs = gsm8k_passes(shared), reference(shared, "gsm8k")["pairs"]
    assert len(pairs) == 6
    for pair in pairs:
        units = differences(passes[pair["b"]], passes[pair["a"]])
        found = paired_difference(units)
        expected = (pair["diff"], pair["se"], pair["mcnemar_p"])
        assert (found.mean, found.stderr, paired_test(units)) == pytest.approx(expected, rel=1e-9, abs=0)
    found = paired_difference(differences(passes["6b_verification"], passes["175b_finetuning"]))
    assert (found.low, found.high) == pytest.approx((-0.07135, -0.01495), abs=5e-6)


def test_the_twelve_pairs_of_an_unchanged_agent_raise_no_alarm(shared):
    pairs = [differences(*pair) for pair in permutations(zip(*tau_rewards(shared), strict=True), 2)]
    assert [decide_verdict(paired_difference(units), paired_test(units)) for units in pairs] == ["inconclusive"] * 12


@given(st.integers(1, 60), st.integers(0, 60), st.sampled_from([1, 0.2, 1e6]))
def test_equal_steps_give_mcnemars_exact_test(broken, fixed, step):
    units = [(total * step, size) for total, size in flips(broken, fixed, 150)]
    assert paired_test(units) == pytest.approx(binomtest(broken, broken + fixed).pvalue, rel=1e-6, abs=0)


def test_rounding_errors_are_no_change():
    assert paired_test([(0.3 - (0.1 + 0.2), 1)] * 100) == 1


def test_too_few_units():
    assert (paired_difference([]), paired_test([])) == (None, 1)
    assert paired_difference([(-3, 3)]) == (-1, -1, 1, None, 3)


def test_holm_keeps_the_order_and_never_falls():
    assert holm_adjust([0.04, 0.01, 0.03, 0.9]) == pytest.approx([0.09, 0.04, 0.09, 0.9])
    assert holm_adjust([0.7, 0.8]) == [1, 1]
    assert holm_adjust([]) == []
