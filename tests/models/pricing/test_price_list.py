"""A fault of the child process must neither change a price nor hide the prices of other models."""

import asyncio
import errno

import pytest

from trialkit.models.pricing.genai_prices_reader import find_list_prices
from trialkit.models.pricing.price_list import PriceList
from trialkit.tracing.host import PriceQuery

pytestmark = pytest.mark.slow
CHEAP = PriceQuery("gpt-4o-mini", "openai")
COSTLY = PriceQuery("claude-sonnet-4-5", "anthropic")


@pytest.fixture
async def prices(tmp_path):
    price_list = PriceList(tmp_path / "prices.json")
    yield price_list
    await price_list.close()


@pytest.fixture
def failing_starts(monkeypatch):
    """A list of errors. Each start of a process takes one and raises it, until none is left."""
    errors = []
    start = asyncio.create_subprocess_exec

    async def start_or_fail(*argv, **options):
        if errors:
            raise errors.pop()
        return await start(*argv, **options)

    monkeypatch.setattr(asyncio, "create_subprocess_exec", start_or_fail)
    return errors


async def test_a_failed_start_is_retried(prices, failing_starts):
    failing_starts.append(OSError(errno.EFAULT, "Bad address"))
    assert await prices.get_prices(CHEAP) == find_list_prices(CHEAP)


async def test_a_killed_child_is_replaced(prices):
    await prices.get_prices(CHEAP)
    prices._child.kill()
    assert await prices.get_prices(COSTLY) == find_list_prices(COSTLY)


async def test_a_lasting_failure_affects_one_model_in_one_run(prices, failing_starts, tmp_path):
    failing_starts += [OSError(), OSError()]
    assert await prices.get_prices(CHEAP) is None
    assert await prices.get_prices(COSTLY) == find_list_prices(COSTLY)
    assert await prices.get_prices(CHEAP) is None

    next_run = PriceList(tmp_path / "prices.json")
    assert await next_run.get_prices(CHEAP) == find_list_prices(CHEAP)
    await next_run.close()


async def test_the_answer_to_a_cancelled_query_is_not_given_to_the_next(prices):
    await prices.get_prices(PriceQuery("gpt-4o", "openai"))
    cancelled = asyncio.create_task(prices.get_prices(CHEAP))
    await asyncio.sleep(0)  # The query is sent.
    cancelled.cancel()
    with pytest.raises(asyncio.CancelledError):
        await cancelled
    assert await prices.get_prices(COSTLY) == find_list_prices(COSTLY)


async def test_a_closed_list_starts_no_child(prices):
    await prices.close()
    assert await prices.get_prices(CHEAP) is None
    assert prices._child is None


async def test_closing_ends_a_child_that_is_still_starting(prices):
    query = asyncio.create_task(prices.get_prices(CHEAP))
    await asyncio.sleep(0)  # The start begins.
    await prices.close()
    await query
    assert prices._child is None


async def test_closing_waits_for_the_child_of_a_query_that_was_cancelled_twice(prices):
    await prices.get_prices(CHEAP)
    child = prices._child
    query = asyncio.create_task(prices.get_prices(COSTLY))
    for _ in range(2):
        await asyncio.sleep(0)
        query.cancel()
    await prices.close()
    assert child.returncode is not None
