from trialkit.stats.confirming import classify_rounds, rounds_to_confirm


def test_more_regressed_cases_need_more_rounds():
    assert [rounds_to_confirm(cases) for cases in (0, 1, 2, 3, 10, 11, 40, 41)] == [0, 4, 4, 5, 5, 6, 6, 7]


def test_one_round_that_disagrees_is_flaky():
    broken = (True, False)
    assert classify_rounds([], 4) is None
    assert classify_rounds([broken] * 3, 4) is None
    assert classify_rounds([broken] * 4, 4) == "confirmed"
    assert classify_rounds([broken] * 3 + [(True, True)], 4) == "flaky"
    assert classify_rounds([(False, False)], 4) == "flaky"
