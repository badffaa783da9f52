"""The calls with no harness: `bare_aiohttp.py CONCURRENCY`. Prints the number passed, and of cases."""

import asyncio
import json
import os
import sys
from pathlib import Path

import aiohttp

URL = os.environ["OPENAI_BASE_URL"] + "/chat/completions"


async def lane(session, cases, results):
    for case in cases:
        body = {"model": "gpt-4.1-mini", "messages": [{"role": "user", "content": case["question"]}]}
        async with session.post(URL, json=body) as response:
            results.append((await response.json())["choices"][0]["message"]["content"] == case["answer"])


async def main(concurrency):
    cases, results = map(json.loads, Path("cases.jsonl").read_text().splitlines()), []
    async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
        await asyncio.gather(*(lane(session, cases, results) for _ in range(concurrency)))
    print(sum(results), len(results))


asyncio.run(main(int(sys.argv[1])))
