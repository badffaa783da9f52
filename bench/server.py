"""A loopback Chat Completions server that answers with the last message in capitals, after 200 ms.

`python -m bench.server [LIMIT [LATENCY]]` prints its port. With a limit, it refuses a request if it has accepted that
many in the last second. `GET /answered` gives the number of replies since it was last asked.
"""

import asyncio
import sys
from collections import deque
from time import monotonic

from aiohttp import web

LATENCY = 0.2
REFUSAL = {"error": {"message": "Rate limit reached.", "type": "requests", "code": "rate_limit_exceeded"}}


class Provider:
    def __init__(self, limit: int, latency: float) -> None:
        self.limit = limit
        self.latency = latency
        self.accepted: deque[float] = deque(maxlen=limit)
        self.answered = 0

    async def chat(self, request: web.Request) -> web.Response:
        body, now = await request.json(), monotonic()
        if self.limit and len(self.accepted) == self.limit and now - self.accepted[0] < 1:
            return web.json_response(REFUSAL, status=429, headers={"retry-after": "1"})
        self.accepted.append(now)
        await asyncio.sleep(self.latency)
        self.answered += 1
        message = {"role": "assistant", "content": body["messages"][-1]["content"].upper()}
        return web.json_response(
            {
                "id": f"chatcmpl-{self.answered}",
                "object": "chat.completion",
                "created": 1,
                "model": body["model"],
                "choices": [{"index": 0, "message": message, "finish_reason": "stop"}],
                "usage": {"prompt_tokens": 10, "completion_tokens": 3, "total_tokens": 13},
            }
        )

    async def count(self, request: web.Request) -> web.Response:
        answered, self.answered = self.answered, 0
        self.accepted.clear()
        return web.json_response(answered)


async def serve(limit: int, latency: float) -> None:
    provider, app = Provider(limit, latency), web.Application(client_max_size=2**24)
    app.add_routes([web.post("/v1/chat/completions", provider.chat), web.get("/answered", provider.count)])
    runner = web.AppRunner(app, access_log=None)
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0, backlog=1024).start()
    print(runner.addresses[0][1], flush=True)
    await asyncio.to_thread(sys.stdin.read)  # It ends with whoever started it.


if __name__ == "__main__":
    limit = int(sys.argv[1]) if sys.argv[1:] else 0
    latency = float(sys.argv[2]) if sys.argv[2:] else LATENCY
    asyncio.run(serve(limit, latency))
