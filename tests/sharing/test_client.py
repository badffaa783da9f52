import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from support.servers import TOKEN

from trialkit.errors import UsageError
from trialkit.sharing.client import ServerClient
from trialkit.sharing.errors import TransferError
from trialkit.sharing.protocol import normalize_repository_name
from trialkit.sharing.tokens import read_token


@pytest.fixture
def upload(tmp_path, monkeypatch):
    """Uploads to a server that gives these statuses in turn, where 0 drops the connection."""
    monkeypatch.setenv("no_proxy", "*")
    statuses, seen = [], []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            seen.append((self.headers, self.rfile.read(int(self.headers["Content-Length"]))))
            if status := statuses.pop(0):
                self.send_response(status)
                self.send_header("Location", "/elsewhere")
                self.end_headers()
                self.wfile.write(b'{"run": "r", "changed": true}')

    def send(*given, headers=None, retries=2):
        statuses[:] = given
        (tmp_path / "bundle").write_bytes(b"whole")
        ServerClient(f"http://127.0.0.1:{server.server_port}", "app", TOKEN, headers or {}, retries).upload(
            tmp_path / "bundle"
        )
        return seen

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02]).start()
        yield send
        server.shutdown()


def test_each_try_sends_all_of_the_bundle_with_the_headers(upload):
    seen = upload(503, 0, 200, headers={"authorization": "Basic gateway"})
    assert [(h["Authorization"], h["Trialkit-Token"], body) for h, body in seen] == [
        ("Basic gateway", TOKEN, b"whole")
    ] * 3


def test_it_gives_up_and_follows_no_redirect(upload):
    with pytest.raises(TransferError, match="502"):
        upload(500, 502, retries=1)
    with pytest.raises(UsageError, match="redirects to /elsewhere"):
        upload(307, 200)


def test_tokens_and_names_as_people_write_them(tmp_path):
    (file := tmp_path / "token").write_bytes(f"\ufeff{TOKEN}\r\n".encode())
    assert read_token(file) == TOKEN
    for content, message in ((TOKEN.encode("utf-16"), "UTF-8"), (b"short", "at least 16"), (b"", "at least 16")):
        file.write_bytes(content)
        with pytest.raises(UsageError, match=message):
            read_token(file)
    assert normalize_repository_name("Acme/My App") == "acme-my-app"
    with pytest.raises(UsageError):
        normalize_repository_name("..")
