from statistics import median

import pytest
from support.published import gsm8k_passes

from trialkit.stats.sequential import Evidence, shuffle_units


def stop(differences, gated=1):
    evidence = Evidence()
    for count, difference in enumerate(differences, 1):
        evidence = evidence.after(difference)
        if decision := evidence.decision(gated):
            return decision, count
    return None


def test_gsm8k_is_decided_after_a_median_of_under_100_cases(shared):
    passes = gsm8k_passes(shared)
    base, head = passes["175b_verification"], passes["175b_finetuning"]
    stops = [stop(head[i] - base[i] for i in shuffle_units(len(base), seed)) for seed in range(500)]
    assert {decision for decision, _ in stops} == {"worse"}
    assert median(count for _, count in stops) < 100


def test_the_bar_rises_with_the_number_gated():
    assert stop([-1] * 20) == ("worse", 11)  # 1.1^n + 1.2^n + 1.4^n + 1.8^n is 394.7 at n = 10.
    assert stop([1] * 20, gated=3) == ("better", 12)
    assert stop([1, -1, 0] * 5000) is None


def test_a_metric_is_refused():
    with pytest.raises(ValueError, match="from -1 to 1"):
        Evidence().after(3)


def test_a_seed_fixes_the_order():
    assert shuffle_units(5, 1) == [0, 3, 4, 2, 1]
