"""Trials without the runner, for tests of model calls: a real host, on a loop of its own."""

import asyncio
import threading
from contextlib import contextmanager
from itertools import count

import msgspec
import pytest

from trialkit.config.settings import Settings
from trialkit.instrument.http.capture import capture_http
from trialkit.models.limits.spending import Spending
from trialkit.models.pipeline import meter
from trialkit.records.cases import Case
from trialkit.records.trials import Job
from trialkit.runner.host import LocalHost
from trialkit.store.database import Store
from trialkit.tracing.state import CURRENT_STEP, Step, TrialState


class Run:
    """Is its trials' host, and notes what they ask of it."""

    def __init__(self, store, loop, spent, settings):
        self.settings = msgspec.convert(settings, Settings)
        self.store, self.asked = store, []
        self._loop, self._ids = loop, count()
        self._host = LocalHost(self.settings, store, Spending(spent))

    def __getattr__(self, name):
        async def ask(*args):
            self.asked.append(name)
            answer = asyncio.run_coroutine_threadsafe(getattr(self._host, name)(*args), self._loop)
            return await asyncio.shield(asyncio.wrap_future(answer))

        return ask

    @contextmanager
    def trial(self, repeat=0, purpose="system"):
        job = Job(f"trial-{next(self._ids)}", "demo", Case("case", "digest", {}), repeat=repeat, purpose=purpose)
        step = Step(TrialState(job, self.settings, self, self._loop), "function")
        token = CURRENT_STEP.set(step)
        try:
            yield step
        finally:
            CURRENT_STEP.reset(token)
            step.closed = True
            self._loop.call_soon_threadsafe(self._host.forget, job.id)

    def end(self):
        asyncio.run_coroutine_threadsafe(self._host.close(), self._loop).result()


def calls(step):
    return [span.call for span in step.trial_state.spans.values() if span.call]


@pytest.fixture
def new_run(tmp_path, monkeypatch):
    """Starts a run with these settings. All of a test's runs share one store, and the app's own calls are captured."""
    monkeypatch.setattr(meter, "_throttled_limit_keys", set())
    loop, runs = asyncio.new_event_loop(), []
    threading.Thread(target=loop.run_forever, daemon=True).start()

    def start(spent=0.0, priced=False, **settings):
        runs.append(Run(store, loop, spent, settings))
        if not priced:  # The price list takes half a second to load.
            runs[-1].get_prices = lambda query: asyncio.sleep(0)
        return runs[-1]

    with Store(tmp_path / "store", create=True) as store, capture_http():
        yield start
        for run in runs:
            run.end()
    loop.call_soon_threadsafe(loop.stop)
