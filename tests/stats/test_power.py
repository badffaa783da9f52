import math

import numpy as np
import pytest
from support.published import flips

from trialkit.stats import power
from trialkit.stats.intervals import sum_units
from trialkit.stats.paired import count_signs, paired_difference, paired_test
from trialkit.stats.verdicts import decide_verdict


def detectable_drop(units, **options):
    return power.detectable_drop(sum_units(units), **options)


def cases_to_settle(units, **options):
    return power.cases_to_settle(sum_units(units), count_signs(units), **options)


def judged(units):
    return decide_verdict(paired_difference(units), paired_test(units))


@pytest.mark.parametrize(("each_way", "cases"), [(0, 20), (0, 100), (5, 100), (40, 400)])
def test_the_detectable_drop_is_seen_about_four_times_in_five(each_way, cases):
    drop, flip = detectable_drop(flips(each_way, each_way, cases)), each_way / cases
    drawn = np.random.default_rng(0).multinomial(cases, [flip + drop, flip, 1 - 2 * flip - drop], 500)
    assert 0.72 < np.mean([judged(flips(broken, fixed, cases)) == "worse" for broken, fixed, _ in drawn]) < 0.9


def test_five_cases_can_show_no_drop_and_more_gates_show_less():
    assert detectable_drop(flips(0, 0, 5)) is None
    assert detectable_drop(flips(0, 0, 99), gated=4) > detectable_drop(flips(0, 0, 99))


@pytest.mark.parametrize("units", [flips(8, 7, 100), flips(3, 0, 50), flips(0, 0, 10), [(-2, 5), (1, 3), (0, 2)]])
def test_that_many_more_cases_settle_it_and_fewer_do_not(units):
    copies = math.ceil(1 + cases_to_settle(units) / sum(size for _, size in units))
    assert judged(units * copies) != "inconclusive"
    assert judged(units * (copies - 1)) == "inconclusive"


def test_what_is_settled_or_never_will_be():
    assert cases_to_settle(flips(8, 0, 100)) == 0
    assert cases_to_settle(flips(5, 5, 100), margin=0) is None
    assert cases_to_settle([(1, 1)]) is None


def test_repeats_help_only_with_noise():
    units = [(-0.5, 1)] * 15 + [(0.5, 1)] * 10 + [(0, 1)] * 25
    assert 2 <= power.repeats_to_settle(sum_units(units), 2, noise=6.125) <= 10
    assert power.repeats_to_settle(sum_units(units), 2, noise=0.5) is None
    assert power.repeats_to_settle(sum_units(units), 1, noise=6.125) is None
