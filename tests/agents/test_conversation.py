import asyncio
import json
import sqlite3
import sys
import threading

import pytest
from support.project import until
from support.provider import Fail, Raw, Say
from support.sandboxes import sleeper

import trialkit as tk
from trialkit.agents.remote import AgentError
from trialkit.errors import OutsideError
from trialkit.scorers import tool_called, tool_not_called, tool_order


def replies(transcript):
    return [turn.reply for turn in transcript.turns]


async def shouting(text):
    return text.upper()


def streaming(text):
    yield from text.upper()


async def streaming_async(text):
    for letter in text.upper():
        yield letter


@pytest.mark.parametrize(
    ("agent", "expected"),
    [
        (shouting, ["HI", "HO"]),
        (streaming, ["HI", "HO"]),
        (streaming_async, ["HI", "HO"]),
        (lambda text, loud=True: {"reply": text.upper()}, ["HI", "HO"]),
        (lambda messages: str(len(messages)), ["1", "3"]),
        (lambda history: history[-1]["content"], ["hi", "ho"]),
        (lambda text, history: f"{text} {len(history)}", ["hi 0", "ho 2"]),
        (lambda *, session, message: message * bool(session), ["hi", "ho"]),
        (lambda messages: [*messages, {"role": "assistant", "content": f"{len(messages)}"}], ["1", "3"]),
    ],
)
async def test_functions_are_agents(agent, expected):
    transcript = await tk.converse(agent, user=["hi", "ho"])
    assert (replies(transcript), transcript.ended) == (expected, "script")


@pytest.mark.parametrize("reply", [None, 5, [], {"status": "ok"}, object()])
async def test_a_reply_that_cannot_be_read_is_an_error(reply):
    with pytest.raises(TypeError, match="the agent replied with"):
        await tk.converse(lambda text: reply, user="hi")


async def test_a_sync_session_has_one_thread_and_is_closed_whatever_happens():
    closed = []

    class Notes:
        def start(self):
            self.db = sqlite3.connect(":memory:")

        def send(self, text):
            return str(self.db.execute(text).fetchone()[0])

        def close(self):
            self.db.close()
            closed.append(threading.current_thread())

    assert replies(await tk.converse(Notes, user=["select 1", "select 2"])) == ["1", "2"]
    with pytest.raises(sqlite3.OperationalError):
        await tk.converse(Notes, user="nonsense")
    assert len(closed) == 2 and threading.current_thread() not in closed
    until(lambda: not any(thread.is_alive() for thread in closed))


async def test_an_agent_gives_each_conversation_a_session():
    class Counter:
        count = 0

        async def send(self, text):
            self.count += 1
            return str(self.count)

    class Service:
        name, version = "counter", 2

        async def start(self):
            return Counter()

    agent = tk.agent(Service(), runtime="v8")
    assert (agent.name, agent.version, agent.runtime) == ("counter", "2", "v8")
    both = await asyncio.gather(*(tk.converse(agent, user=["a", "b"]) for _ in "12"))
    assert list(map(replies, both)) == [["1", "2"]] * 2


async def test_an_endpoint_is_an_agent(provider):
    listed = {"content": "Done", "tool_calls": [{"name": "refund", "arguments": {"order": 7}}]}
    provider.script(Raw("Café?\n".encode()), Raw(json.dumps(listed).encode()), Raw(b"42"), Fail(500, "broken"))
    agent = tk.agent(f"{provider.url}/chat?key=hush", headers={"X-Token": "t"})
    transcript = await tk.converse(agent, user=["hi", "refund"])
    assert replies(transcript) == ["Café?", "Done"] and tool_called(transcript, "refund", {"order": 7}, times=1)
    first, second = provider.requests
    assert second.headers["x-token"] == "t" and second.body["session"] == first.body["session"]
    assert [message["content"] for message in second.body["messages"]] == ["hi", "Café?", "refund"]
    silent = await tk.converse(agent, user="hi")
    assert silent.reply == "42" and provider.requests[2].body["session"] != first.body["session"]
    with pytest.raises(ValueError, match="cannot be read"):
        tool_not_called(silent, "refund")
    with pytest.raises(AgentError, match=r"/chat answered 500.*broken"):
        await tk.converse(agent, user="hi")
    provider.stop()
    with pytest.raises(AgentError, match="did not answer") as error:
        await tk.converse(agent, user="hi")
    assert "hush" not in str(error.value) + agent.name


def python(code):
    return [sys.executable, "-S", "-c", code]


async def test_a_command_is_an_agent():
    echo = "import json; turn = json.loads(input()); print(turn['message']); print(len(turn['messages']))"
    assert replies(await tk.converse(python(echo), user=["a\nb", "$HOME"])) == ["a\nb\n1", "$HOME\n3"]
    assert (await tk.converse("echo 'never reads'", user="x" * 500_000)).reply == "never reads"
    with pytest.raises(AgentError, match="exited with 1: no luck"):
        await tk.converse(python("import sys; sys.exit('no luck')"), user="hi")
    with pytest.raises(AgentError, match="over 16 MiB"):
        await tk.converse("head -c 17000000 /dev/zero", user="hi")
    with pytest.raises(tk.UsageError, match=r"tk\.model"):
        await tk.converse("openai/gpt-5-mini", user="hi")


async def test_a_cancelled_turn_leaves_no_process():
    command, runs = sleeper()
    talk = asyncio.create_task(tk.converse(["sh", "-c", f"{command} & wait"], user="hi"))
    await asyncio.to_thread(until, runs)
    talk.cancel()
    await asyncio.wait([talk])
    until(lambda: not runs())


@pytest.mark.parametrize(
    ("agent", "options", "message"),
    [
        (5, {"user": "hi"}, "an agent is"),
        (lambda: "", {"user": "hi"}, "no parameter"),
        (lambda text, db: "", {"user": "hi"}, 'asks for "db"'),
        (shouting, {"user": []}, "must begin"),
        (shouting, {"user": [lambda reply: True, "hi"]}, "must begin"),
        (shouting, {"user": ["hi", None]}, "step 2"),
        (shouting, {"user": ["hi", lambda r: True]}, 'asks for "r"'),
        (shouting, {"user": ["a", "b"], "max_turns": 1}, "from 2 up"),
        (shouting, {"user": [tk.simulated_user("x", model="openai/m"), "hi"]}, "only checks may follow"),
    ],
)
async def test_a_wrong_request_is_refused(agent, options, message):
    with pytest.raises(tk.UsageError, match=message):
        await tk.converse(agent, **options)


async def test_outside_a_trial_a_failed_check_raises():
    with pytest.raises(AssertionError, match='after turn 1: lacks "x"'):
        await tk.converse(shouting, user=["hi", lambda reply: tk.scorers.contains(reply, "x")])


@pytest.mark.parametrize(
    ("says", "expected", "ended"),
    [
        (["a", "**[END]**"], ["HI", "A"], "user"),
        (["<think>[END]?</think>yes [END]"], ["HI", "YES"], "user"),
        (["a", "b", "[END]"], ["HI", "A", "B"], "user"),
        (["a", "b", "c"], ["HI", "A", "B"], "max_turns"),
    ],
)
async def test_a_model_plays_the_user(provider, says, expected, ended):
    provider.script(*says)
    user = tk.simulated_user("You want {tea}.", model="openai/m")
    transcript = await tk.converse(shouting, user=["hi", user], max_turns=3)
    assert (replies(transcript), transcript.ended) == (expected, ended)
    system, _, own, agents = provider.requests[0].body["messages"]
    assert "You want {tea}." in system["content"]
    assert [own, agents] == [{"role": "assistant", "content": "hi"}, {"role": "user", "content": "HI"}]


@pytest.mark.parametrize("says", ["", "[END]", Fail(400)])
async def test_a_user_that_fails_or_says_nothing_is_an_outside_error(provider, says):
    provider.script(says)
    with pytest.raises(OutsideError) as error:
        await tk.converse(shouting, user=tk.simulated_user("Ask for tea.", model="openai/m"))
    assert error.value.source == "user"


async def test_a_model_is_an_agent(provider):
    provider.script(Say("Looking", tools=[("find", {})]), "None")
    transcript = await tk.converse(tk.model("anthropic/m"), user=["Tea?", "And?"])
    assert replies(transcript) == ["Looking", "None"] and tool_order(transcript, ["find"], exact=True)
