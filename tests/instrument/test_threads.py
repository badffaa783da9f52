import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar

import pytest
from support.stepping import step, tree

from trialkit.instrument.threads import propagate_to_threads
from trialkit.tracing.spans import span
from trialkit.tracing.state import CURRENT_STEP


def current(_=None):
    return CURRENT_STEP.get() and CURRENT_STEP.get().trial_state


@pytest.fixture(autouse=True)
def carrying():
    start = threading.Thread.start
    with propagate_to_threads():
        yield
    assert threading.Thread.start is start


def test_threads_of_the_app_inherit_the_trial_and_nothing_else():
    own, seen = ContextVar("own", default="unset"), {}

    class Worker(threading.Thread):
        def run(self):
            with span(self.name):
                seen[self.name] = (current(), own.get())

    with step() as running, span("outer"):
        own.set("set")
        for name in ("theirs", "trialkit-ours"):
            (thread := Worker(name=name)).start()
            thread.join()
    assert seen == {"theirs": (running, "unset"), "trialkit-ours": (None, "unset")}
    assert tree(running) == [("outer", None), ("theirs", "outer")]


@pytest.mark.parametrize("older", [False, True])
def test_a_pool_made_in_one_trial_serves_others(older):
    from multiprocessing.pool import ThreadPool

    with step() as first:
        pool = ThreadPool(1) if older else ThreadPoolExecutor(1)
        assert list(pool.map(current, [1])) == [first]
    with pool:
        with step() as second:
            assert list(pool.map(current, [1, 2])) == [second, second]
            if older:
                assert [pool.apply(current), pool.apply_async(func=current).get()] == [second, second]
                assert list(pool.imap(current, [1])) == [second]
        assert list(pool.map(current, [1])) == [None]


async def test_run_in_executor_under_concurrency():
    async def trial():
        with step() as running:
            return [await asyncio.get_running_loop().run_in_executor(None, current) for _ in range(5)] == [running] * 5

    assert all(await asyncio.gather(*(trial() for _ in range(20))))
