"""A real small model on loopback."""

import os
import socket
import subprocess
import urllib.request

import pytest
from support.project import until

RUNNING = os.environ.get("LOCAL_MODEL_URL")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def _healthy(url):
    try:
        return urllib.request.urlopen(f"{url}/health", timeout=2).status == 200
    except OSError:
        return False


@pytest.fixture(scope="session")
def local_model(shared):
    """The server's root URL; the model is "smollm2-135m". `LOCAL_MODEL_URL` names one that already runs."""
    if RUNNING:
        yield RUNNING
        return
    home = os.environ.get("XDG_CACHE_HOME", "~/.cache") + "/trialkit-local-model/model.gguf"
    if not os.path.exists(os.path.expanduser(home)):  # noqa: PTH110, PTH111
        pytest.skip("needs the local model: start ../shared/local-model/serve once to install it")
    port = free_port()
    command = [shared / "local-model" / "serve", str(port)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as server:
        try:
            until(lambda: _healthy(f"http://127.0.0.1:{port}"), 120)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()
