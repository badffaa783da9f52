from statistics import fmean

import pytest
from support.published import tau_rewards

from trialkit.stats.repeats import pass_at_k, pass_hat_k


def test_tau_bench(shared):
    passes = [sum(task) for task in tau_rewards(shared)]
    for estimate, published in ((pass_hat_k, [0.42, 0.273333, 0.22, 0.2]), (pass_at_k, [0.42, 0.566667, 0.66, 0.72])):
        found = [fmean(estimate(count, 4, k) for count in passes) for k in (1, 2, 3, 4)]
        assert found == pytest.approx(published, abs=1e-6)


def test_many_trials_do_not_overflow():
    assert pass_at_k(1, 2000, 1000) == 0.5


@pytest.mark.parametrize("estimate", [pass_at_k, pass_hat_k])
def test_too_few_trials_give_no_estimate(estimate):
    with pytest.raises(ValueError, match="no estimate"):
        estimate(2, 2, 3)
