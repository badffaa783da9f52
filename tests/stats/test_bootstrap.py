import numpy as np
import pytest

from trialkit.stats.bootstrap import bootstrap_mean, draw_resamples, percentile_interval


def test_the_draws_never_change_and_fewer_are_a_prefix():
    assert list(draw_resamples(5, 3)) == [[0, 4, 3, 1, 2], [2, 3, 3, 0, 0], [4, 2, 3, 0, 2]]
    assert list(draw_resamples(70, 4)) == list(draw_resamples(70, 9))[:4]


def test_percentiles_are_numpys():
    values = np.random.default_rng(0).normal(size=333)
    assert percentile_interval(values.tolist()) == pytest.approx(
        (*np.quantile(values, [0.025, 0.975]), values.std(ddof=1))
    )
    with pytest.raises(ValueError, match="at least 2"):
        percentile_interval([1.0])


@pytest.mark.parametrize("count", [200, 1500])
def test_resampled_and_expanded_means_agree_with_a_long_bootstrap(count):
    rng = np.random.default_rng(0)
    sizes = rng.integers(1, 5, count)
    totals = rng.lognormal(sigma=1.5, size=count) * sizes
    means = [
        totals[drawn].sum() / sizes[drawn].sum() for drawn in (rng.integers(count, size=count) for _ in range(8000))
    ]
    low, high, stderr = bootstrap_mean(totals.tolist(), sizes.tolist())
    assert (low, high) == pytest.approx(np.quantile(means, [0.025, 0.975]), abs=0.2 * stderr)
    assert stderr == pytest.approx(np.std(means), rel=0.05)
    assert bootstrap_mean(totals[::-1].tolist(), sizes[::-1].tolist()) == pytest.approx((low, high, stderr))


def test_too_few_and_constant_units():
    assert bootstrap_mean([]) is None
    assert bootstrap_mean([3.0], [2]) is None
    assert bootstrap_mean([0.1] * 3) == pytest.approx((0.1, 0.1, 0))
