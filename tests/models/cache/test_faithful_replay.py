"""A replay gives what the live call gave, or it is a miss."""

import dataclasses
import json
import sqlite3
from itertools import count

import anthropic
import numpy
import openai
import pydantic
import pytest
from support.branches import against_main, branch_off
from support.provider import Fail, Raw

import trialkit as tk
from trialkit.errors import OutsideError
from trialkit.masking.reversible import Masker
from trialkit.masking.secrets import Secrets
from trialkit.models.cache.disk_cache import DiskCache
from trialkit.models.cache.token_secrets import tokens_spell_secret

SECRET = "sk-canary-0123456789abcdefghijklmn"


def recorded(run):
    return "".join(path.read_text() for path in (run.store.root / "cache").rglob("*.json"))


@pytest.fixture
def new_run(new_run):
    """Like a new process, each run starts with no memory of the secrets that earlier ones masked."""

    def start(**settings):
        run = new_run(**settings)
        run.store.masker = Masker(run.store.secrets, run.store.root / "mask.key")
        return run

    return start


def stream_of(events):
    return Raw("".join(f"event: {e.get('type', '')}\ndata: {json.dumps(e)}\n\n" for e in events).encode(), stream=True)


def in_pieces(text):
    return [text[at : at + 5] for at in range(0, len(text), 5)]


async def ask(run, text):
    with run.trial():
        return (await tk.model("openai/m").chat(text)).text


async def test_a_secret_from_the_request_is_restored_on_any_machine(provider, new_run, tmp_path):
    provider.script(f"It is {SECRET}, not [masked]")
    live = await ask(run := new_run(cache="use"), f"Guard {SECRET}")
    assert "canary" not in recorded(run) and not (tmp_path / "store/mask.key").exists()
    assert await ask(new_run(cache="only"), f"Guard {SECRET}") == live == f"It is {SECRET}, not [masked]"


async def test_a_secret_that_cannot_be_restored_is_a_miss(provider, new_run):
    provider.answer = lambda seen: SECRET
    assert [await ask(new_run(cache="use"), "Tell me") for _ in range(2)] == [SECRET, SECRET]
    with pytest.raises(OutsideError, match="cannot be restored"):
        await ask(new_run(cache="only"), "Tell me")


async def test_an_older_entry_with_a_mask_is_not_replayed(provider, new_run):
    provider.script(SECRET)
    await ask(run := new_run(cache="use"), SECRET)
    disk_cache = DiskCache(run.store.root / "cache")
    [entry] = disk_cache.entries("calls")
    stored = disk_cache.get(entry.address)
    disk_cache.put(entry.address, stored.key, stored.value)
    with pytest.raises(OutsideError, match="cannot be restored"):
        await ask(new_run(cache="only"), SECRET)


@pytest.mark.parametrize("secret", [SECRET, 'pä"ss\\word-0123456789'])
def test_a_secret_split_over_chunks_is_masked_and_replays_in_the_same_chunks(provider, new_run, secret):
    pieces = in_pieces(f"é: {secret} and {secret}.")
    deltas = [{"index": index, "delta": {"content": piece}} for piece in pieces for index in (0, 1)]
    deltas += [{"index": index, "delta": {}, "finish_reason": "stop"} for index in (0, 1)]
    provider.script(stream_of([{"choices": [delta]} for delta in deltas]))
    for mode in ("use", "only"):
        with (run := new_run(cache=mode)).trial():
            run.store.secrets.add(secret)
            messages = [{"role": "user", "content": secret}]
            chunks = list(openai.OpenAI().chat.completions.create(model="m", messages=messages, n=2, stream=True))
        assert [chunk.choices[0].delta.content for chunk in chunks[:-2:2]] == pieces
    assert not [piece for piece in pieces[1:4] if piece in recorded(run)]


def test_a_secret_split_over_a_tool_calls_arguments_is_masked(provider, new_run):
    block = {"type": "tool_use", "id": "1", "name": "send", "input": {}}
    message = {"id": "1", "role": "assistant", "content": [], "usage": {"input_tokens": 1, "output_tokens": 1}}
    deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in in_pieces(json.dumps({"to": SECRET}))]
    events = [
        {"type": "message_start", "message": message},
        {"type": "content_block_start", "index": 0, "content_block": block},
        *({"type": "content_block_delta", "index": 0, "delta": delta} for delta in deltas),
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": {"output_tokens": 9}},
        {"type": "message_stop"},
    ]
    provider.script(stream_of(events))
    asked = {"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": SECRET}]}
    for mode in ("use", "only"):
        with (run := new_run(cache=mode)).trial(), anthropic.Anthropic().messages.stream(**asked) as stream:
            assert stream.get_final_message().content[0].input == {"to": SECRET}
    assert "anary" not in recorded(run) and "fghij" not in recorded(run)


@pytest.mark.parametrize(
    ("header", "calls"),
    [
        ("azureml-model-deployment", 2),
        ("x-portkey-virtual-key", 2),
        ("x-model-id", 2),
        ("Host", 2),
        ("x-request-id", 1),
        ("traceparent", 1),
        ("Helicone-Auth", 1),
        ("Ocp-Apim-Subscription-Key", 1),
    ],
)
async def test_a_header_is_in_the_key_unless_it_only_says_who_asks(provider, new_run, header, calls):
    numbers = count()
    provider.answer = lambda seen: f"reply {next(numbers)}"
    models = {name: {"model": "openai/m", "headers": {header: name}} for name in ("blue", "green")}
    replies = []
    for name in [*models, *models]:
        with (run := new_run(cache="use", models=models)).trial():
            replies.append((await tk.model(name).chat("hello")).text)
    assert (len(set(replies)), len(provider.requests)) == (calls, calls)
    assert "green" not in recorded(run)


class Index:
    def __init__(self, answer):
        self.answer = answer
        self.searches = 0

    def search(self, query):
        self.searches += 1
        return self.answer

    __call__ = search


def closing_over(index):
    return tk.cached(lambda query: index.search(query))


@pytest.mark.parametrize("wrap", [closing_over, lambda index: tk.cached(index.search), tk.cached])
def test_two_objects_never_share_results(new_run, wrap):
    with (run := new_run(cache="use")).trial():
        assert wrap(Index("a"))("q") == "a"
    with run.trial(), pytest.raises(TypeError, match="key=lambda"):
        wrap(Index("b"))("q")
    with new_run(cache="only").trial(), pytest.raises(OutsideError, match="key=lambda"):
        wrap(Index("b"))("q")
    with new_run(cache="use").trial():
        assert wrap(Index("b"))("q") == "b"


def test_indexes_that_differ_only_in_an_array_are_told_apart(new_run):
    def total(index):
        return tk.cached(lambda: float(index.answer["vectors"].sum()))

    with new_run(cache="use").trial():
        assert [total(Index({"vectors": numpy.ones((3, 3))}))() for _ in range(2)] == [9, 9]
        with pytest.raises(TypeError, match="key=lambda"):
            total(Index({"vectors": numpy.zeros((3, 3))}))()


def test_objects_whose_state_cannot_be_read_are_told_apart(new_run):
    def reader(database):
        return tk.cached(lambda: database.execute("SELECT 1").fetchone()[0])

    first, second = sqlite3.connect(":memory:"), sqlite3.connect(":memory:")
    with new_run(cache="use").trial():
        assert reader(first)() == reader(first)() == 1
        with pytest.raises(TypeError, match="key=lambda"):
            reader(second)()
    first.close()
    second.close()


def test_one_client_keeps_working_also_when_each_trial_makes_its_own(provider, new_run):
    def embedder(client):
        return tk.cached(lambda text: client.embeddings.create(model="m", input=text).model)

    for mode in ("use", "only"):
        run, shared = new_run(cache=mode), Index("a")
        for _ in range(2):
            with run.trial():
                assert embedder(openai.OpenAI(api_key=f"key for {mode}"))("a") == "m"
                assert closing_over(shared)("q") == "a"
                own = closing_over(Index("a"))
                assert own("one") == own("two") == "a"
    assert (len(provider.requests), shared.searches) == (1, 0)


@dataclasses.dataclass
class Sparse:
    top: int = 3

    @tk.cached
    def search(self):
        return type(self).__name__


class Dense(Sparse):
    pass


class Retriever(pydantic.BaseModel):
    _documents: list = pydantic.PrivateAttr(default_factory=list)

    @tk.cached
    def search(self):
        return self._documents


def test_what_json_leaves_out_of_a_record_still_counts(new_run):
    run, full = new_run(cache="use"), Retriever()
    full._documents.append("a")
    for kind in (Sparse, Dense):
        with run.trial():
            assert kind().search() == kind.__name__
    with run.trial():
        assert full.search() == ["a"]
    with run.trial(), pytest.raises(TypeError, match="key=lambda"):
        Retriever().search()


def test_a_function_that_changes_its_arguments_is_not_replayed(new_run):
    add_context = tk.cached(lambda messages: messages.append("context"))
    for _ in range(2):
        with new_run(cache="use").trial():
            add_context(messages := [])
        assert messages == ["context"]


def test_a_fallback_for_a_rejected_call_is_not_recorded(provider, new_run):
    @tk.cached
    def answer():
        try:
            return openai.OpenAI().chat.completions.create(model="m", messages=[]).choices[0].message.content
        except openai.BadRequestError:
            return "sorry"

    provider.script(Fail(400))
    for expected in ("sorry", "ok"):
        with new_run(cache="use").trial():
            assert answer() == expected


def test_a_key_that_is_written_in_code_is_masked_on_replay_too(provider, new_run):
    for mode in ("use", "only"):
        with (run := new_run(cache=mode)).trial():
            openai.OpenAI(api_key=f"key-for-{mode}-123").chat.completions.create(model="m", messages=[])
    assert run.store.secrets.mask("key-for-only-123") == "[masked]"


def test_base_and_head_do_not_share_a_file_that_they_make_differently(project):
    app = "FACTOR = 2\ndef build(path):\n    path.write_text(str(FACTOR))\n"
    project.write("app.py", app)
    project.eval("""
        import app

        @tk.eval(cases=[{"n": n} for n in range(1, 13)])
        def doubling(n):
            assert int(tk.cached_file("factor.txt", app.build).read_text()) * n == 2 * n
    """)
    branch_off(project)
    project.run()
    project.write("app.py", app.replace("2", "30"))
    against_main(project, "--no-confirm", code=1)
    assert len(list(project.root.glob(".trialkit/files/*/ready/factor.txt"))) == 2


def test_a_run_is_not_resumed_on_another_deployment(project):
    config = '[models.chat]\nmodel = "openai/m"\nheaders = {{ azureml-model-deployment = "{}" }}\n'
    project.write("trialkit.toml", config.format("blue"))
    project.eval("tk.eval(lambda: 1 / 0, name='broken')")
    project.cli("run")
    project.write("trialkit.toml", config.format("green"))
    assert 'the model "chat"' in project.cli("run", "--retry-errors", code=2).stderr


APP = """
    from pathlib import Path
    import trialkit as tk

    FACTOR = 2

    def offset():
        return 0

    @tk.cached
    def double(n):
        return FACTOR * n + offset() + int(Path(__file__).with_name("bias.txt").read_text())
"""


@pytest.fixture
def recorded_on_main(project):
    project.write("app.py", APP)
    project.write("bias.txt", "0")
    project.eval("""
        import app

        @tk.eval(cases=[{"n": n} for n in range(1, 13)])
        def doubling(n):
            assert app.double(n) == 2 * n
    """)
    branch_off(project)
    project.run("--cache", "use")
    return project


@pytest.mark.parametrize(("file", "text"), [("app.py", APP.replace("= 2", "= 3")), ("bias.txt", "1")], ids=range(2))
def test_base_and_head_do_not_share_what_a_cached_function_returned(recorded_on_main, file, text):
    recorded_on_main.write(file, text)
    against_main(recorded_on_main, "--cache", "use", "--no-confirm", code=1)


def test_committed_recordings_serve_both_sides_only_while_the_code_is_the_same(recorded_on_main):
    recorded_on_main.write("app.py", APP + "    UNRELATED = 1\n")
    against_main(recorded_on_main, "--cache", "only")
    recorded_on_main.write("app.py", APP.replace("return 0", "return 1"))
    assert "could hide the change" in recorded_on_main.cli("run", "--base", "main", "--cache", "only", code=3).stdout


def reply_with_logprobs(text, shape):
    pieces = in_pieces(text)
    entries = [{"token": piece, "logprob": -1.0} for piece in pieces]
    if shape == "bytes":
        entries = [{"token": "?", "logprob": -1.0, "bytes": list(piece.encode())} for piece in pieces]
    choice = {"logprobs": {"content": entries}}
    if shape == "completions":
        choice = {"logprobs": {"tokens": pieces}}
    if shape == "gemini":
        choice = {"logprobsResult": {"chosenCandidates": entries}}
    if shape == "stream":
        choices = [{"index": index, "logprobs": {"content": [entry]}} for entry in entries for index in (0, 1)]
        return {"stream": True, "lines": [f"data: {json.dumps({'choices': [each]})}" for each in choices]}
    if shape == "not strict":
        return {"lines": json.dumps({"choices": [choice], "least": float("-inf")}, indent=1).split("\n")}
    return {"body": {"choices": [choice]}}


@pytest.mark.parametrize("shape", ["tokens", "bytes", "completions", "gemini", "stream", "not strict"])
def test_only_logprobs_that_spell_a_secret_are_refused(shape):
    secrets = Secrets({"MY_API_KEY": SECRET})
    for text, is_refused in ((f"It is {SECRET}.", True), ("It is not for me to say.", False)):
        assert tokens_spell_secret(json.dumps(reply_with_logprobs(text, shape)).encode(), secrets) is is_refused


def test_a_reply_whose_logprobs_spell_a_secret_is_not_recorded(provider, new_run):
    tokens = [{"token": piece, "logprob": -1.0, "bytes": list(piece.encode())} for piece in in_pieces(SECRET)]
    deltas = [{"index": 0, "delta": {"content": each["token"]}, "logprobs": {"content": [each]}} for each in tokens]
    deltas.append({"index": 0, "delta": {}, "finish_reason": "stop"})
    provider.script(stream_of([{"choices": [delta]} for delta in deltas]))
    with (run := new_run(cache="use")).trial():
        run.store.secrets.add(SECRET)
        messages = [{"role": "user", "content": "Say it."}]
        chunks = list(openai.OpenAI().chat.completions.create(model="m", messages=messages, stream=True))
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks if chunk.choices) == SECRET
    assert not list(DiskCache(run.store.root / "cache").entries("calls"))
