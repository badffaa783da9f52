import shutil
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from trialkit.builtin import downloads, load_data
from trialkit.errors import UsageError

GSM8K_PATH = "/openai/grade-school-math/3101c7d5072418e28b9008a6636bde82a006892c/grade_school_math/data/test.jsonl"


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setattr(downloads, "user_cache_path", lambda *args, **options: tmp_path)
    monkeypatch.setattr(downloads, "calculate_backoff", lambda failures: 0)
    monkeypatch.setenv("no_proxy", "*")
    return tmp_path / "data"


@pytest.fixture
def host(shared, cache, monkeypatch):
    """A stand-in for GitHub. It answers with its `faults` first: each is a status, a body and the promised length."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.paths.append(self.path)
            file = "gsm8k/test.jsonl" if self.path == GSM8K_PATH else "bbh/" + self.path.split("/", 4)[4]
            content = (shared / "data" / file).read_bytes()
            status, body, length = server.faults.pop(0) if server.faults else (200, content, len(content))
            self.send_response(status)
            self.send_header("Content-Length", str(length))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *args):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.paths = []
        server.faults = []
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("TRIALKIT_DATA_URL", f"http://127.0.0.1:{server.server_port}")
        yield server
        server.shutdown()


def test_each_file_is_downloaded_once_even_by_runs_that_start_together(host, cache, monkeypatch):
    with ThreadPoolExecutor() as pool:
        results = list(pool.map(load_data, ["bbh"] * 3))

    assert len(host.paths) == len(set(host.paths)) == 54
    assert results == [load_data("bbh")] * 3
    monkeypatch.setenv("TRIALKIT_DATA_DIR", str(cache))  # The folder of downloads can be taken to another machine.
    assert load_data("bbh") == results[0]
    assert len(host.paths) == 54


def test_a_damaged_download_is_fetched_again(host, cache):
    files = load_data("gsm8k")
    (cache / "gsm8k/test.jsonl").write_text("{}")

    assert load_data("gsm8k") == files
    assert host.paths == [GSM8K_PATH] * 2


def test_an_outage_and_a_broken_connection_are_retried(host):
    host.faults += [(503, b"", 0), (200, b"{", 1000)]
    assert len(load_data("gsm8k")["test.jsonl"].splitlines()) == 1319


@pytest.mark.parametrize(
    ("fault", "message"),
    [((200, b"<html>", 6), "SHA-256 digest is not"), ((404, b"", 0), "HTTP status 404"), ((200, b"x" * 99, 99), "MiB")],
)
def test_a_bad_download_is_refused_and_not_kept(host, cache, monkeypatch, fault, message):
    monkeypatch.setattr(downloads, "MAX_FILE_BYTES", 50)
    host.faults.append(fault)
    with pytest.raises(UsageError, match=message):
        load_data("gsm8k")
    assert list((cache / "gsm8k").iterdir()) == []


def test_offline_the_error_names_the_variable(cache):
    with pytest.raises(UsageError, match=r"could not be downloaded.*TRIALKIT_DATA_DIR .* holds gsm8k/test\.jsonl"):
        load_data("gsm8k")


def test_a_cache_folder_that_cannot_be_written_is_explained(cache):
    cache.write_text("a file in the way")
    with pytest.raises(UsageError, match=r"could not be saved.*TRIALKIT_DATA_DIR"):
        load_data("gsm8k")


def test_a_data_folder_is_checked_and_nothing_is_downloaded(host, shared, tmp_path, monkeypatch):
    monkeypatch.setenv("TRIALKIT_DATA_DIR", str(tmp_path))
    with pytest.raises(UsageError, match=r'lacks "test\.jsonl"'):
        load_data("gsm8k")
    with pytest.raises(UsageError, match="51 more"):
        load_data("bbh", warn=print)

    published = (shared / "data/gsm8k/test.jsonl").read_bytes()
    file = tmp_path / "gsm8k/test.jsonl"
    file.parent.mkdir()
    file.write_bytes(b"\xef\xbb\xbf" + published.replace(b"\n", b"\r\n"))
    assert load_data("gsm8k") == {"test.jsonl": published}

    file.write_bytes(published.replace(b"#### 18", b"#### 19"))
    with pytest.raises(UsageError, match="is not the published file"):
        load_data("gsm8k")
    assert host.paths == []


def test_absent_subtasks_are_an_error_unless_they_can_be_reported(shared, tmp_path, monkeypatch):
    shutil.copytree(shared / "data/bbh", tmp_path / "bbh", ignore=shutil.ignore_patterns("snarks.txt"))
    monkeypatch.setenv("TRIALKIT_DATA_DIR", str(tmp_path))
    with pytest.raises(UsageError, match=r"snarks\.txt"):
        load_data("bbh")
