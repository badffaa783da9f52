"""A tiny HTTP library, and all the code that trialkit needs to capture it."""

from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlsplit

from trialkit.instrument.http.routing import route_blocking_request
from trialkit.models.exchange import Response


class Client:
    def post(self, url, body):
        """Return the response's status and body."""
        parts = urlsplit(url)
        with closing(HTTPConnection(parts.netloc)) as connection:
            connection.request("POST", parts.path, body, {"content-type": "application/json"})
            response = connection.getresponse()
            return response.status, response.read()


def handle_post(module, original, client, url, body):
    return route_blocking_request(ToyRequest(lambda content: original(client, url, content), url, body))


class ToyRequest:
    method = "POST"
    blocking = True

    def __init__(self, post, url, body):
        self.url = url
        self.path = urlsplit(url).path
        self.headers = {}
        self._post = post
        self._body = body

    def peek_body(self):
        return self._body

    async def read_body(self):
        return self._body

    async def send_unchanged(self):
        status, body = self._post(self._body)
        return (status, body), status

    async def send(self, content):
        status, body = self._post(content)
        return Response(status, {}, body)

    def build_response(self, response, extra_headers, seconds):
        return response.status, response.body

    def build_refusal(self, status, headers, body):
        return status, body
