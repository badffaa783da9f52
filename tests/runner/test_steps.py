"""A trial moves between threads and the loop as its steps need."""

import asyncio
import sys
import threading
from dataclasses import dataclass
from functools import wraps
from itertools import product

import anyio
import pytest

import trialkit as tk
from trialkit.runner import supervised_worker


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
    monkeypatch.setattr(supervised_worker, "GRACE_SECONDS", 0.3)
    released = threading.Event()

    class Endless:
        def __repr__(self):
            return str(released.wait())

    try:
        [trial] = tk.run(tk.eval(lambda: Endless(), name="hangs", timeout=0.3)).trials()
    finally:
        released.set()
    assert trial["status"] == "failed"


@pytest.mark.parametrize("scope", ["trial", "run"])
@pytest.mark.parametrize("kind", ["sync", "async"])
def test_a_fixtures_context_variable_is_seen_by_its_users_and_can_be_reset(project, scope, kind):
    project.eval(f"""
        from contextvars import ContextVar
        MODEL = ContextVar("model", default="real")

        @tk.fixture(scope="{scope}")
        {"async " * (kind == "async")}def fake():
            token = MODEL.set("fake")
            yield
            MODEL.reset(token)

        @tk.fixture(scope="{scope}")
        def seen(fake):
            return MODEL.get()

        @tk.eval(repeats=3)
        async def overridden(seen):
            return [seen, MODEL.get()]

        @overridden.score
        def both(output):
            return output == ["fake", MODEL.get()] == ["fake", "fake"]

        @tk.eval(repeats=3)
        def untouched():
            assert MODEL.get() == "real"
    """)
    assert tk.run(project.root / "demo_eval.py")


@pytest.mark.parametrize("scope", ["trial", "run"])
def test_an_async_fixture_may_hold_a_task_group_open(project, scope):
    closed = []

    @tk.fixture(scope=scope)
    async def client():
        async with anyio.create_task_group() as group:
            group.start_soon(anyio.sleep_forever)
            yield
            group.cancel_scope.cancel()
        closed.append(True)

    @tk.eval(repeats=3)
    def asks(client):
        pass

    assert tk.run(asks) and len(closed) == (3 if scope == "trial" else 1)


def test_an_exit_in_code_that_runs_between_steps_ends_only_its_trial(project):
    @dataclass
    class Checked:
        n: int

        def __post_init__(self):
            pytest.fail("no") if self.n else sys.exit(4)

    class Exits:
        def __repr__(self):
            sys.exit(4)

    @tk.eval(cases=[{"n": 0}, {"n": 1}])
    def asks(n):
        return {"n": n, "other": Exits()}

    @asks.score
    def fits(output: Checked):
        return True

    assert [trial["status"] for trial in tk.run(asks).trials()] == ["errored", "errored"]
