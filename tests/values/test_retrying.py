import pytest

from trialkit.values.retrying import Attempt, calculate_backoff, retry


@pytest.mark.parametrize(("succeeds_at", "result", "waits"), [(1, 1, []), (2, 2, [0.5]), (9, 4, [0.5, 1, 2])])
async def test_it_stops_at_a_final_result_or_the_last_attempt(succeeds_at, result, waits):
    slept = []

    async def attempt(number):
        return Attempt(number, None if number == succeeds_at else calculate_backoff(number))

    async def sleep(seconds):
        slept.append(seconds)

    assert await retry(attempt, 4, sleep) == result
    assert slept == waits


def test_backoff_has_a_maximum():
    assert calculate_backoff(50) == 30
