"""A trial moves between threads and the loop as its steps need."""

import asyncio
import threading
from functools import wraps
from itertools import product

import pytest

import trialkit as tk
from trialkit.runner import supervised


def step_of(kind, act):
    """`act`, as each kind of function that the runner tells apart."""

    async def awaited(**arguments):
        await asyncio.sleep(0)
        return act(**arguments)

    step = {"sync": lambda **given: act(**given), "async": awaited, "mixed": lambda **given: awaited(**given)}[kind]
    return wraps(act)(step)


KINDS = ["sync", "async", "mixed"]


@pytest.mark.parametrize(("function", "scorer"), list(product(KINDS, KINDS)))
def test_each_step_runs_once_and_writes_to_its_own_trial(project, function, scorer):
    made, calls = [], []

    @tk.fixture(scope="run")
    def shared():
        made.append(threading.Event().wait(0.02))

    def asks(id, shared):
        calls.append(id)
        tk.record("seen", id)
        return id

    def right(output, id, trial):
        return output == id == trial.outputs["seen"]

    each = tk.eval(step_of(function, asks), cases=[{"id": n} for n in range(150)])
    each.score(step_of(scorer, right))
    assert tk.run(each, concurrency=40).results[0].counts["passed"] == 150
    assert sorted(calls) == list(range(150)) and len(made) == 1


@pytest.mark.parametrize("kind", ["sync", "async"])
def test_a_step_that_ends_just_as_its_time_runs_out_goes_on_once(project, kind):
    scored = []

    def plain(id):
        threading.Event().wait(0.02 + id / 2000)
        return id

    async def awaited(id):
        await asyncio.sleep(0.02 + id / 2000)
        return id

    cases = [{"id": n} for n in [*range(120), 9000]]
    edge = tk.eval(plain if kind == "sync" else awaited, cases=cases, timeout=0.05)
    edge.score(lambda output: not scored.append(output), name="noted", timeout=60)
    trials = list(tk.run(edge, concurrency=200).trials())
    assert len(trials) == 121 and {trial["status"] for trial in trials} <= {"passed", "failed"}
    assert sorted(scored) == [trial["output"] for trial in trials if trial["status"] == "passed"]
    assert 9000 not in scored


def test_an_output_that_hangs_as_it_is_stored_times_its_trial_out(project, monkeypatch):
    monkeypatch.setattr(supervised, "GRACE", 0.3)
    released = threading.Event()

    class Endless:
        def __repr__(self):
            return str(released.wait())

    try:
        [trial] = tk.run(tk.eval(lambda: Endless(), name="hangs", timeout=0.3)).trials()
    finally:
        released.set()
    assert trial["status"] == "failed"
