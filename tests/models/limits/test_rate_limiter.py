"""Retries, limits and the budget."""

import asyncio
import time
from contextlib import closing
from email.utils import formatdate
from itertools import pairwise
from random import Random

import openai
import pytest
from support.calls import calls
from support.provider import Fail, Raw, Say

import trialkit as tk
from trialkit.config.model_aliases import RateLimits
from trialkit.errors import Halted, OutsideError
from trialkit.models.exchange import Response
from trialkit.models.limits.rate_limiter import RateLimiter
from trialkit.models.limits.spending import Spending
from trialkit.models.pipeline import retry_policy
from trialkit.models.provider_errors import classify_error
from trialkit.tracing.host import CallReport, CallRequest, Ticket

A_CENT = {"openai/m": {"prices": {"input": 1000, "output": 0}}}
HELLO = [{"role": "user", "content": "hello"}]


async def trials(run, count):
    async def one(number):
        with run.trial() as step:
            try:
                await tk.model("openai/m").chat(f"question {number}")
            except Halted:
                assert step.trial_state.halt_reason
            return step

    return await asyncio.gather(*map(one, range(count)))


async def test_retry_after_is_honoured_with_the_clock_stopped(provider, new_run):
    provider.script(Fail(429, retry_after=0.6), Fail(503), "done")
    began = time.monotonic()
    [step] = await trials(new_run(), 1)
    assert provider.requests[1].time - provider.requests[0].time >= 0.6
    assert step.elapsed() <= time.monotonic() - began - 0.59
    assert (calls(step)[0].retries, calls(step)[0].usage.calls, step.external_failure) == (2, 1, None)


@pytest.mark.parametrize(
    ("headers", "text", "wait"),
    [
        ({"retry-after-ms": "250", "retry-after": "1"}, "", 0.25),
        ({"retry-after": "soon"}, "", None),
        ({"retry-after": "nan"}, "", None),
        ({"retry-after": formatdate(5, usegmt=True)}, "", 0),
        ({}, "Please try again in 1m2.5s.", 62.5),
    ],
)
def test_each_way_to_say_when(headers, text, wait):
    assert classify_error(429, headers, {"error": {"message": text}}).wait == wait


async def test_a_lasting_failure_blames_the_provider_until_the_request_succeeds(provider, new_run, monkeypatch):
    monkeypatch.setattr("trialkit.values.retrying.FIRST_BACKOFF_SECONDS", 0)
    cut = Raw(b'data: {"choices": [{"delta": {"content": "a"}}]}\n\n', stream=True, drop=True)
    provider.script(Fail(500), Raw(b"{", drop=True), Fail(502), cut)
    with new_run().trial() as step:
        with pytest.raises(OutsideError):
            await tk.model("openai/m").chat("one")
        await tk.model("openai/m").chat("another")
        assert step.external_failure.source == "provider"
        await tk.model("openai/m").chat("one")
    assert step.external_failure is None


@pytest.mark.parametrize(
    "reply",
    [
        Fail(401, "Incorrect API key"),
        Fail(429, "You exceeded your current quota", "insufficient_quota"),
        Fail(400, "Your credit balance is too low"),
        Fail(429, "Come back tomorrow", retry_after=40_000),
    ],
)
async def test_a_refused_key_or_an_empty_account_halts_at_once(provider, new_run, reply):
    provider.answer = lambda seen: reply
    [step] = await trials(new_run(), 1)
    with new_run().trial() as captured, pytest.raises(openai.APIStatusError):
        openai.OpenAI().chat.completions.create(model="m", messages=HELLO)
    assert all(f"HTTP {reply.status}" in each.trial_state.halt_reason for each in (step, captured))
    assert len(provider.requests) == 2


async def test_stated_limits_hold(provider, new_run):
    provider.answer = lambda seen: Say("ok", delay=0.02, input=95)
    await trials(new_run(models={"openai/m": {"concurrency": 3}}), 20)
    assert provider.most_flying <= 3
    began = time.monotonic()
    await trials(new_run(models={"openai/m": {"requests_per_minute": 1200}}), 9)
    assert time.monotonic() - began >= 0.4
    began = time.monotonic()
    await trials(new_run(models={"openai/m": {"tokens_per_minute": 60_000, "concurrency": 1}}), 5)
    assert time.monotonic() - began >= 0.39


async def test_a_reply_that_took_the_last_request_holds_the_next(provider, new_run):
    provider.script(Say("ok", headers={"x-ratelimit-remaining-requests": "0", "x-ratelimit-reset-requests": "300ms"}))
    run = new_run()
    await trials(run, 1)
    await trials(run, 1)
    assert all(later.time - earlier.time >= 0.3 for earlier, later in pairwise(provider.requests))


class VirtualLoop(asyncio.SelectorEventLoop):
    """Skips ahead instead of waiting."""

    def __init__(self):
        super().__init__()
        self.now = 0.0
        self._selector.select = self._skip

    def _skip(self, seconds):
        self.now += seconds + 1e-6
        return []

    def time(self):
        return self.now


@pytest.mark.parametrize(
    ("is_full", "most"),
    [
        pytest.param(lambda began, now: len(began) >= 50 and now - began[-50] < 1, 1.1, id="50 in any second"),
        pytest.param(lambda began, now: len(began) >= 10 and now - began[-10] < 0.2, 1.35, id="10 at once"),
    ],
)
@pytest.mark.slow
def test_an_unstated_limit_is_kept_nearly_full_and_no_call_is_lost(new_run, monkeypatch, is_full, most):
    loop, admission, began, refused = VirtualLoop(), RateLimiter(None, Spending(), 200), [], []
    for module in ("limits.rate_limiter", "limits.pacing", "pipeline.model_call"):
        monkeypatch.setattr(f"trialkit.models.{module}.monotonic", loop.time)
    monkeypatch.setattr(retry_policy, "_jitter", Random(0))

    async def post(url, headers, content):
        await asyncio.sleep(0.002)
        if is_full(began, loop.now):
            refused.append(loop.now)
            return Response(429, {"retry-after": "1"}, b"{}")
        began.append(loop.now)
        await asyncio.sleep(0.2)
        return Response(200, {}, b'{"choices": [{"message": {"content": "ok"}}]}')

    async def settle(ticket, outcome):
        return admission.settle(ticket, outcome)

    async def lane(numbers):
        for _ in numbers:
            with run.trial():
                await tk.model("openai/m").chat("?")

    async def lanes(numbers):
        await asyncio.gather(*(lane(numbers) for _ in range(200)))

    monkeypatch.setattr("trialkit.models.transport.post", post)
    run = new_run(models=A_CENT)
    run.admit, run.settle = admission.admit, settle
    with closing(loop):
        loop.run_until_complete(lanes(iter(range(500))))
    assert len(began) == 500 and len(refused) < 600
    assert loop.now < most * 9.2


@pytest.mark.parametrize(("seconds_later", "admitted"), [(0, 13), (3, 1)])
async def test_a_burst_of_refusals_leaves_room_for_what_was_lately_served(monkeypatch, seconds_later, admitted):
    clock, admission = [0.0], RateLimiter(None, Spending(), 20)
    for module in ("rate_limiter", "pacing"):
        monkeypatch.setattr(f"trialkit.models.limits.{module}.monotonic", lambda: clock[0])
    for number in range(41):  # Over two seconds, these keep about 10 in flight.
        admission.settle(Ticket("served", str(number)), CallReport("gate", 0.5))
    clock[0] += seconds_later
    for number in range(100):
        admission.settle(Ticket("refused", str(number)), CallReport("gate", throttled=True))
    ask = CallRequest("gate", RateLimits(), 1, None, True)
    turns = [asyncio.create_task(admission.admit(Ticket("next", str(number)), ask)) for number in range(20)]
    await asyncio.sleep(0)
    assert sum(turn.done() for turn in turns) == admitted
    admission.forget("next")
    await asyncio.gather(*turns)


async def test_the_budget_is_overshot_by_one_call_however_many_run(provider, new_run):
    provider.answer = lambda seen: Say("ok", delay=0.02)
    steps = await trials(new_run(budget=0.055, models=A_CENT), 50)
    assert len(provider.requests) == 6
    assert sum("budget" in (step.trial_state.halt_reason or "") for step in steps) == 44


async def test_a_resumed_run_counts_what_it_spent_and_replays_are_free(provider, new_run):
    await trials(new_run(budget=0.05, spent=0.03, models=A_CENT, cache="use"), 5)
    assert len(provider.requests) == 2
    steps = await trials(new_run(budget=0, models=A_CENT, cache="use"), 5)
    assert (len(provider.requests), sum(not step.trial_state.halt_reason for step in steps)) == (2, 2)


async def test_a_budget_refuses_a_model_with_no_price(provider, new_run):
    [step] = await trials(new_run(budget=1), 1)
    assert (
        "prices = {" in step.trial_state.halt_reason and step.trial_state.halt_is_usage_error and not provider.requests
    )


async def test_a_cancelled_call_frees_its_place(provider, new_run):
    provider.script(Say("slow", delay=30))
    with new_run(models={"openai/m": {"concurrency": 1}}).trial():
        tasks = [asyncio.create_task(tk.model("openai/m").chat("?")) for _ in range(3)]
        while not provider.requests:
            await asyncio.sleep(0.01)
        tasks[1].cancel()
        tasks[0].cancel()
        assert (await asyncio.wait_for(tasks[2], 20)).text == "ok"


async def test_a_call_never_waits_for_one_that_waits_for_it(provider, new_run):
    client = openai.OpenAI()
    provider.answer = lambda seen: Say("ok", delay=0.05)
    with new_run(models={"openai/m": {"concurrency": 1}}).trial() as step:
        in_flight = asyncio.create_task(tk.model("openai/m").chat("?"))
        while not provider.requests:
            await asyncio.sleep(0.001)
        unread = client.chat.completions.create(model="m", messages=HELLO, stream=True)  # It blocks this loop.
        await in_flight
        await tk.model("openai/m").chat("inside the stream")
        list(unread)
    assert [call.usage.output_tokens for call in calls(step)] == [5, 5, 5]
