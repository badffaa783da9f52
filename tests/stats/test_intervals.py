import math

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.published import gsm8k_passes, reference, tau_rewards

from trialkit.stats.intervals import mean_interval
from trialkit.stats.paired import paired_difference

UNITS = st.lists(st.tuples(st.floats(0, 1), st.integers(1, 50)).map(lambda u: (u[0] * u[1], u[1])), min_size=1)


def test_gsm8k_has_wilsons_intervals(shared):
    passes = gsm8k_passes(shared)
    for row in reference(shared, "gsm8k")["systems"]:
        found = mean_interval(((value, 1) for value in passes[row["system"]]), binary=True)
        assert found == pytest.approx((row["mean"], row["wilson_lo"], row["wilson_hi"], row["se"], 1319))


def test_tau_bench_averages_repeats_first(shared):
    found = mean_interval(((sum(task) / 4, 1) for task in tau_rewards(shared)), binary=False)
    assert found == pytest.approx((0.42, 0.31568, 0.52985, 0.0522162, 50), abs=5e-6)


def test_uneven_clusters_have_the_robust_error():
    found = mean_interval([(1, 1), (0, 3), (4, 6)], binary=False)
    assert (found.mean, found.n) == (0.5, 10)
    assert found.stderr == pytest.approx(math.sqrt(3 / 2 * (0.5**2 + 1.5**2 + 1**2)) / 10)


def test_clusters_of_copies_say_no_more_than_one_copy():
    single = [(1, 1), (0, 1), (0.5, 1), (1, 1)]
    copied = [(total * 7, 7) for total, _ in single]
    assert mean_interval(copied, False)[:4] == pytest.approx(mean_interval(single, False)[:4])
    assert paired_difference(copied)[:4] == pytest.approx(paired_difference(single)[:4])


@pytest.mark.parametrize("binary", [True, False])
def test_no_units_one_unit_and_all_passing(binary):
    assert mean_interval([], binary) is None
    assert mean_interval([(1, 1)], binary).stderr is None
    passing = mean_interval([(1, 1)] * 10, binary)
    assert (passing.high, passing.stderr) == (1, 0)
    assert 0.6 < passing.low < 0.8


@given(UNITS)
def test_an_interval_has_width_and_holds_its_mean(units):
    for found in (mean_interval(units, binary=False), paired_difference(units)):
        assert found.low <= found.mean + 1e-9 and found.mean - 1e-9 <= found.high <= 1
        assert found.low < found.high


@pytest.mark.parametrize("value", [5, -1, math.nan, math.inf])
def test_what_is_not_a_score_is_refused(value):
    with pytest.raises(ValueError, match="values"):
        mean_interval([(value, 1)], binary=False)
