"""A server that resets, stalls and cuts its replies, through each way of calling it, with the cache on."""

import json
import socket
import struct
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from random import Random

import pytest

WHOLE = "the answer is 42 or rather 17"
WAYS = ["model", "model stream", "sdk", "sdk stream", "async sdk stream", "sdk stream that swallows errors"]
FAULTS = ["reset", "reset midway", "cut", "cut cleanly", "cut cleanly between events", "stall midway"]

EVAL = """
import asyncio, contextlib, os, openai

URL = os.environ["OPENAI_BASE_URL"]
PATIENCE = float(os.environ["PATIENCE"])
OPTIONS = dict(base_url=URL, api_key="none", max_retries=0)
blocking, awaiting = openai.OpenAI(**OPTIONS), openai.AsyncOpenAI(**OPTIONS)

def through_sdk(way, asked):
    if way == "sdk":
        return blocking.chat.completions.create(**asked).choices[0].message.content
    text, stream = "", blocking.chat.completions.create(**asked, stream=True)
    with contextlib.suppress(Exception if "swallows" in way else ()):
        for chunk in stream:
            text += chunk.choices[0].delta.content or ""
    return text

async def ask(way, fault):
    patience = PATIENCE if "stall" in fault else 200
    asked = dict(model="m", messages=[{"role": "user", "content": f"{way}: {fault}"}], timeout=patience)
    if way.startswith("model"):
        async with asyncio.timeout(patience):
            return (await tk.model("m").chat(asked["messages"], stream="stream" in way)).text
    if way.startswith("sdk"):
        return await asyncio.to_thread(through_sdk, way, asked)
    stream = await awaiting.chat.completions.create(**asked, stream=True)
    return "".join([chunk.choices[0].delta.content or "" async for chunk in stream])

@tk.eval(cases=[{"id": f"{way}: {fault}", "way": way, "fault": fault} for way in WAYS for fault in FAULTS])
async def demo(way, fault):
    return await ask(way, fault)

# Any part of a reply would pass this, as it would a scorer of tone or of safety.
demo.score(lambda output: "rude" not in output, name="polite")
"""


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["content-length"])))
        prompt, stream = asked["messages"][0]["content"], asked.get("stream")
        self.server.asked.append(prompt)
        fault = "" if self.server.healed.is_set() else prompt.partition(": ")[2]
        pieces = reply(stream)
        body, self.close_connection = b"".join(pieces), True
        cut = Random(prompt).randrange(len(body) // 4, len(body) // 2)
        part = b"".join(pieces[:4]) if stream and "between" in fault else body[:cut] if fault else body
        with suppress(OSError):
            if fault != "reset":
                self.send_response(200)
                self.send_header("content-type", "text/event-stream" if stream else "application/json")
                self.send_header("content-length", str(len(part if "cleanly" in fault else body)))
                self.send_header("connection", "close")
                self.end_headers()
                self.wfile.write(part)
            if "stall" in fault:
                self.server.healed.wait()
            if "reset" in fault:
                self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                socket.close(self.connection.detach())

    def log_message(self, *_):
        pass


def reply(stream):
    usage = {"prompt_tokens": 1, "completion_tokens": 7}
    if not stream:
        choice = {"index": 0, "message": {"role": "assistant", "content": WHOLE}, "finish_reason": "stop"}
        return [json.dumps({"choices": [choice], "usage": usage}).encode()]
    choices = [{"delta": {"content": word}} for word in WHOLE.replace(" ", "| ").split("|")]
    events = [{"choices": [choice]} for choice in [*choices, {"delta": {}, "finish_reason": "stop"}]]
    events.append({"choices": [], "usage": usage})
    return [f"data: {data}\n\n".encode() for data in [*map(json.dumps, events), "[DONE]"]]


class Server(ThreadingHTTPServer):
    request_queue_size = 128


@pytest.fixture
def server():
    with Server(("127.0.0.1", 0), Handler) as made:
        made.asked, made.healed = [], threading.Event()
        threading.Thread(target=made.serve_forever, args=[0.02], daemon=True).start()
        yield made
        made.healed.set()
        made.shutdown()


def test_a_broken_reply_is_never_scored_or_cached_and_a_resume_gets_the_whole(project, server):
    project.env |= {"OPENAI_BASE_URL": f"http://127.0.0.1:{server.server_port}/v1", "PATIENCE": "200"}
    project.write("trialkit.toml", """
        cache = "use"
        [models.m]
        model = "openai/m"
        retries = 0
        prices = {input = 1, output = 1}
    """)  # fmt: skip
    project.eval(f"WAYS, FAULTS = {WAYS}, {FAULTS}\n{EVAL}")
    project.run("-j", "36", "--retries", "0", code=3, env={"PATIENCE": "0.5"})
    assert [(t["case"], t["status"], t["output"]) for t in project.trials() if t["status"] != "errored"] == []
    assert not list((project.root / ".trialkit/cache").rglob("*.json*"))

    server.healed.set()
    project.run("--resume", "--retry-errors")
    assert [trial["output"] for trial in project.trials()] == [WHOLE] * len(WAYS) * len(FAULTS)
    assert len(list((project.root / ".trialkit/cache").rglob("*.json*"))) == len(WAYS) * len(FAULTS)
