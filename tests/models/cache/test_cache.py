import asyncio
import dataclasses
import json
import os
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import httpx
import openai
import pydantic
import pytest
from support.calls import calls
from support.provider import Fail, Raw, Say

import trialkit as tk
from trialkit.errors import OutsideError
from trialkit.models.cache.disk_cache import DiskCache
from trialkit.tracing.host import CacheAddress

HELLO = [{"role": "user", "content": "hello"}]


@pytest.fixture
def provider(provider):
    numbers = count(1)
    provider.answer = lambda seen: f"reply {next(numbers)}"
    return provider


def entries(run):
    return sorted(path for path in (run.store.root / "cache").rglob("*") if path.is_file())


async def say(run, text="hello", name="openai/m", repeat=0, purpose="system", **options):
    with run.trial(repeat, purpose):
        return (await tk.model(name).chat(text, **options)).text


async def test_repeats_and_resampling_stay_independent(provider, new_run):
    async def sample(run):
        texts = []
        for repeat in range(3):
            with run.trial(repeat):
                texts += [(await tk.model("openai/m").chat("hello")).text for _ in range(2)]
        return texts

    first = await sample(new_run(cache="use"))
    assert (len(set(first)), await sample(new_run(cache="only")), len(provider.requests)) == (6, first, 6)


async def test_a_replay_shows_its_first_cost_and_time_and_spends_nothing(provider, new_run):
    made = []
    for _ in range(2):
        with new_run(cache="use", models={"openai/m": {"prices": {"input": 1, "output": 1}}}).trial():
            made.append((await tk.model("openai/m").chat("hello", stream=True)).call)
    first, again = made
    assert (again.cost, again.seconds, again.first_token) == (first.cost, first.seconds, first.first_token)
    assert (again.spend.cost.usd, again.spend.usage.cached_calls, first.spend.cost.usd) == (0, 1, pytest.approx(15e-6))


async def test_what_is_a_hit_and_what_a_miss(provider, new_run, monkeypatch):
    run = new_run(cache="use")
    await say(run, seed=1, top_p=0.5)
    monkeypatch.setenv("OPENAI_API_KEY", "another")
    assert await say(run, top_p=0.5, seed=1) == "reply 1"
    assert await say(run, seed=2, top_p=0.5) == "reply 2"
    assert await say(run, name="openai/n", seed=1, top_p=0.5) == "reply 3"
    monkeypatch.setenv("OPENAI_BASE_URL", f"{provider.url}/v2")
    assert await say(run, seed=1, top_p=0.5) == "reply 4"
    for fields in ("ab", "ba"):
        await say(run, tools=[{"name": "f", "parameters": {"properties": dict.fromkeys(fields, True)}}])
    assert len(provider.requests) == 6


async def test_refresh_off_and_confirmation(provider, new_run):
    assert [await say(new_run(cache=mode)) for mode in ("use", "off", "use", "refresh", "use")] == [
        f"reply {number}" for number in (1, 2, 1, 3, 3)
    ]
    run = new_run(cache="use")
    assert [await say(run, purpose="confirmation"), await say(run)] == ["reply 4", "reply 3"]


async def test_trials_that_miss_at_once_get_what_the_replay_will(provider, new_run):
    run = new_run(cache="use")
    provider.script(Fail(400))
    said = await asyncio.gather(*(say(run) for _ in range(5)), return_exceptions=True)
    assert ([text for text in said if isinstance(text, str)], len(provider.requests)) == (["reply 1"] * 4, 2)


def test_errors_and_cut_streams_are_never_kept(provider, new_run):
    begun = b'data: {"choices": [{"delta": {"content": "a"}}]}\n\n'
    failing = begun + b'data: {"error": {"message": "overloaded"}}\n\n'
    replies = [Fail(400), Raw(begun, stream=True), Raw(begun, stream=True, drop=True), Raw(failing, stream=True)]
    run, client = new_run(cache="use"), openai.OpenAI()
    for reply in [*replies, Say("one two", hold=threading.Event())]:
        provider.script(reply)
        with run.trial() as step:
            try:
                with client.chat.completions.create(model="m", messages=HELLO, stream=True) as stream:
                    next(stream) if isinstance(reply, Say) else list(stream)
            except Exception:
                assert isinstance(reply, Raw)
        assert step.trial_state.spans[1].error
        assert bool(step.external_failure) == (reply in replies[1:])
    assert entries(run) == []


async def test_damage_costs_one_entry(provider, new_run):
    run = new_run(cache="use")
    provider.script("x" * 300_000)
    for text in "abcd":
        await say(run, text)
    [packed] = [path for path in entries(run) if path.suffix == ".zst"]
    by_reply = {path.read_text().partition("reply ")[2][0]: path for path in entries(run) if path != packed}
    assert len(await say(run, "a")) == 300_000
    packed.write_bytes(packed.read_bytes()[:-5])
    by_reply["1"].write_text(by_reply["1"].read_text().replace("reply 1", "reply 9"))
    by_reply["2"].write_bytes(by_reply["2"].read_bytes().replace(b"\n", b"\r\n"))  # As git may check it out.
    with pytest.raises(OutsideError, match="is damaged"):
        await say(new_run(cache="only"), "b")
    assert [await say(run, text) for text in "abcd"] == ["reply 4", "reply 5", "reply 2", "reply 3"]


def test_a_recording_is_readable_and_holds_no_secret(provider, new_run):
    key, other = "written-in-code-12345", "in-the-query-123456"
    provider.script(f"your key is {key}")
    with (run := new_run(cache="use")).trial():
        client = openai.OpenAI(api_key=key, default_query={"key": other, "api-version": "1"})
        client.chat.completions.create(model="m", messages=[{"role": "user", "content": f"日本 {other}"}])
    text = entries(run)[0].read_text()
    assert json.loads(text)["key"]["url"].endswith("completions?api-version=1")
    assert '"日本 [masked]"' in text and key not in text and other not in text


async def test_a_miss_says_what_differs(provider, new_run):
    run, prompt = new_run(cache="use"), "You are a careful assistant. " * 9
    for text in ("What is 2+2?", "Name a fish.", "Where is Oslo?"):
        await say(run, text, system=f"{prompt}Be brief.", temperature=0)
    only = new_run(cache="only")
    with pytest.raises(OutsideError) as raised:
        await say(only, "Name a fish.", system=f"{prompt}Be kind.", temperature=0.5)
    assert 'Be brief." and is now …' in str(raised.value) and "temperature was 0 and is now 0.5" in str(raised.value)
    assert "messages[1]" not in str(raised.value)
    with pytest.raises(OutsideError, match="recorded for repeat 0, and this is repeat 2"):
        await say(only, "Name a fish.", repeat=2, system=f"{prompt}Be brief.", temperature=0)
    with only.trial() as step, pytest.raises(openai.APIStatusError, match="no recording"):
        openai.OpenAI().chat.completions.create(model="m", messages=HELLO)
    assert step.trial_state.forced_error and len(provider.requests) == 3


async def test_a_cap_drops_the_least_recently_used(provider, new_run):
    run = new_run(cache="use", cache_caps={"calls": 2})
    for text in "ab":
        await say(run, text)
    for path in entries(run):
        os.utime(path, (1, 1))
    await say(run, "a")
    await say(run, "c")
    run.end()
    assert [await say(run, text) for text in "acb"] == ["reply 1", "reply 3", "reply 4"]


def test_a_cap_on_size_keeps_the_latest_whatever_order_the_disk_lists_them_in(tmp_path):
    disk_cache = DiskCache(tmp_path)
    for used in range(30):
        disk_cache.put(slot := CacheAddress("calls", f"{used * 7 % 30:024x}"), "key", "x" * (5000 if used == 20 else 1))
        os.utime(disk_cache.paths(slot)[0], (used, used))
    assert disk_cache.prune("calls", 100, 4000) == 21
    assert sorted(entry.last_used for entry in disk_cache.entries("calls")) == list(range(21, 30))


def test_codex_replays_though_its_ids_and_timings_are_new(provider, new_run):
    def ask(run, id, printed):
        headed = f"Chunk ID: {id}\nWall time: 0.{id} seconds\nOutput:\n{printed}"
        nested = [
            {"type": "input_text", "text": json.dumps({"chunk_id": id, "wall_time_seconds": int(id)}, separators=",:")}
        ]
        items = [{"type": "function_call_output", "id": id, "call_id": "c", "output": out} for out in (headed, nested)]
        asker = {"client_metadata": {"x-codex-installation-id": id}, "prompt_cache_key": id}
        with run.trial():
            return httpx.post(f"{provider.url}/v1/responses", json={"model": "m", "input": items} | asker).text

    provider.script("first", "second")
    run = new_run(cache="use")
    assert "first" in ask(run, "11", "a") and "first" in ask(run, "22", "a") and "second" in ask(run, "11", "b")


RAN = []


@dataclasses.dataclass
class Hit:
    title: str


class Page(pydantic.BaseModel):
    number: int


@tk.cached(namespace="../日本")
async def search(query, limit=3) -> list[Hit]:
    RAN.append(query)
    with tk.span("rank"):
        await tk.model("openai/m").chat(query)
    tk.record("searches", 1, mode="increment")
    tk.record("picture", b"\x00\x01", format="image")
    tk.metric("hits", 1)
    tk.check(False, "enough hits")
    return [Hit(query)]


async def test_an_operation_is_replayed_with_its_spans_and_outputs(provider, new_run):
    RAN.clear()
    for mode in ("use", "only"):
        with (run := new_run(cache=mode)).trial() as step:
            tk.record("searches", 10 * len(RAN))
            assert [await search(query) for query in ("日本", "中国", "../x")] == [
                [Hit("日本")],
                [Hit("中国")],
                [Hit("../x")],
            ]
    running = step.trial_state
    assert (len(RAN), len(entries(run))) == (3, 6)
    assert [(s.name, s.parent) for s in running.spans.values()][3:6] == [("search", None), ("rank", 4), ("m", 5)]
    assert [call.cached for call in calls(step)] == [True] * 3
    assert (running.outputs["searches"].value, running.metrics["hits"].value) == (33, 1)
    assert running.blobs[running.attachments["picture"].blob] == b"\x00\x01"
    assert [check.passed for check in step.checks] == [False] * 3


@pytest.mark.parametrize("value", [None, 0, {"a": [1.5]}, (1, "a"), b"\xff", {1, 2}, Hit("a"), Page(number=1)])
def test_a_value_comes_back_as_it_was(new_run, value):
    give = tk.cached(lambda: value, key=lambda: "one", namespace="values")
    for mode in ("use", "only"):
        with new_run(cache=mode).trial():
            assert (give(), type(value)) == (value, type(value))


def test_what_cannot_be_keyed_or_stored_is_refused_and_closures_count(new_run):
    def greeter(name):
        return tk.cached(lambda: f"hello {name}")

    run = new_run(cache="use")
    for name in "ab":
        with run.trial():
            assert greeter(name)() == f"hello {name}"
    with run.trial():
        with pytest.raises(TypeError, match="key=lambda"):
            tk.cached(lambda client: 1)(object())
        with pytest.raises(TypeError, match="annotate"):
            tk.cached(lambda: [Hit("a")])()


async def test_an_operation_that_hid_a_providers_failure_is_not_kept(provider, new_run):
    @tk.cached
    async def answer():
        try:
            return (await tk.model("openai/m").chat("?")).text
        except OutsideError:
            return "sorry"

    provider.script(*[Fail(500)] * 4)
    for expected in ("sorry", "reply 1"):
        with new_run(cache="use").trial():
            assert await answer() == expected


def test_a_named_file_is_made_once_and_never_left_half_made(tmp_path, monkeypatch):
    monkeypatch.setenv("TRIALKIT_STORE", str(tmp_path / "store"))
    made = []

    def fail(path):
        path.write_text("half")
        raise ConnectionError

    with pytest.raises(ConnectionError):
        tk.cached_file("data.csv", fail)
    with ThreadPoolExecutor(8) as pool:
        paths = set(
            pool.map(lambda _: tk.cached_file("data.csv", lambda p: made.append(p.write_text("all"))), range(8))
        )
    assert ([(path.name, path.read_text()) for path in paths], len(made)) == ([("data.csv", "all")], 1)
    others = [tk.cached_file(name, lambda path: path.mkdir()) for name in ("日本", "中国", "../x", "..", "Data.csv")]
    assert len(set(others)) == 5 and all(path.resolve().is_relative_to(tmp_path / "store/files") for path in others)
