"""A real container engine for tests: the private Podman in the folder that TEST_PODMAN_DIR names.

`../shared/containers/setup DIR` builds one. The docker command reaches it through Podman's socket.
"""

import os
import shutil
import socketserver
import subprocess
import tempfile
import threading
from pathlib import Path

import pytest
from support.project import until

_HOST_PATH = os.environ["PATH"]  # Tests put their own `docker` first on the PATH.

NO_ENGINE = "no container engine could start"
"""The only reason for which a test may skip in CI."""


@pytest.fixture(scope="session")
def podman_service():
    """Serves Podman's socket, and yields the real programs and the variables that lead to it."""
    if not os.environ.get("TEST_PODMAN_DIR"):
        pytest.skip(f"{NO_ENGINE}: set TEST_PODMAN_DIR to a folder that ../shared/containers/setup has built")
    programs = {
        "podman": Path(os.environ["TEST_PODMAN_DIR"], "bin/podman"),
        "docker": shutil.which("docker", path=_HOST_PATH),
        "docker-compose": shutil.which("docker-compose", path=_HOST_PATH),
    }
    for name, path in programs.items():
        if path is None:
            pytest.skip(f"needs {name}")

    with tempfile.TemporaryDirectory() as folder:
        socket = Path(folder, "podman.sock")
        Path(folder, "cli-plugins").mkdir()
        Path(folder, "cli-plugins/docker-compose").symlink_to(programs["docker-compose"])
        env = {name: value for name, value in os.environ.items() if name != "CONTAINER_HOST"}
        argv = [programs["podman"], "system", "service", "--time", "0", f"unix://{socket}"]
        with subprocess.Popen(argv, env=env, stderr=subprocess.DEVNULL) as service:
            try:
                until(socket.exists)
                yield programs, {"DOCKER_HOST": f"unix://{socket}", "DOCKER_CONFIG": folder}
            finally:
                service.terminate()


@pytest.fixture
def real_engine(podman_service, engines, monkeypatch):
    """Makes `podman` and `docker` real. The engine has no bridge network, and docker cannot build a RUN step there."""
    programs, variables = podman_service
    monkeypatch.delenv("CONTAINER_HOST")
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    for name, path in programs.items():
        engines.script(name, f'echo "$*" >>"{engines.folder}/calls"; exec "{path}" "$@"')
    return engines


class _EmptyRegistry(socketserver.BaseRequestHandler):
    def handle(self):
        self.request.recv(65536)
        self.request.sendall(b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")


@pytest.fixture
def missing_image():
    """The name of an image that cannot be pulled. An engine asks the host in the name, so that is our own server."""
    with socketserver.TCPServer(("127.0.0.1", 0), _EmptyRegistry) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"127.0.0.1:{server.server_address[1]}/missing:1"
        server.shutdown()
