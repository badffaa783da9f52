"""A real container engine for tests: the private Podman in the folder that TEST_PODMAN_DIR names.

`../shared/containers/setup DIR` builds one. The docker command reaches it through Podman's socket.
"""

import os
import shutil
import subprocess
import tempfile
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
