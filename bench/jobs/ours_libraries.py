"""The same app on each HTTP library, under trialkit. Each imports only its own library, and shares one client."""

import json
import os
from urllib.parse import urlsplit

import trialkit as tk

URL = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
LIBRARY = os.environ["HTTP_LIBRARY"]
CONNECTIONS = 200


def build_request(question):
    return {"model": "gpt-4.1-mini", "messages": [{"role": "user", "content": question}]}


def read_answer(reply):
    return reply["choices"][0]["message"]["content"]


if LIBRARY == "requests":
    import requests

    session = requests.Session()
    session.mount("http://", requests.adapters.HTTPAdapter(pool_maxsize=CONNECTIONS))

    def calling(question):
        return read_answer(session.post(URL, json=build_request(question)).json())

elif LIBRARY == "urllib3":
    import urllib3

    pool = urllib3.PoolManager(maxsize=CONNECTIONS)

    def calling(question):
        return read_answer(pool.request("POST", URL, json=build_request(question)).json())

elif LIBRARY == "http.client":
    from contextlib import closing
    from http.client import HTTPConnection

    def calling(question):
        parts = urlsplit(URL)
        with closing(HTTPConnection(parts.netloc)) as connection:  # A connection cannot be shared between threads.
            connection.request("POST", parts.path, json.dumps(build_request(question)))
            return read_answer(json.load(connection.getresponse()))

else:
    import aiohttp

    @tk.fixture(scope="run")
    async def client():
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=CONNECTIONS)) as session:
            yield session

    async def calling(question, client):
        async with client.post(URL, json=build_request(question)) as response:
            return read_answer(await response.json())


calling = tk.eval(cases="cases.jsonl", fail_under=0)(calling)


@calling.score
def right(output, answer):
    return tk.scorers.exact(output, answer)
