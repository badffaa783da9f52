"""What an attempt costs on Podman: time against a bare container and Harbor, and memory for a large workspace."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager

from bench.table import Row
from bench.timing import Command, Counts, ScratchProject, Unavailable, scratch_project, time_ratio, trialkit

ATTEMPTS = 20
ATTEMPTS_BESIDE_HARBOR = 4
WORKSPACE_MB = 400
MAX_MEMORY_MB = 150

# Harbor always uses Compose, whose default network needs a bridge. With this file, the task runs where there is none.
_COMPOSE_FILE = "services:\n  main:\n    network_mode: none\n"


@contextmanager
def _podman_project(attempts: int) -> Iterator[ScratchProject]:
    if not shutil.which("podman"):
        raise Unavailable("it needs Podman")
    # These lead to the images and the socket of the user's own Podman.
    names = ("DOCKER_HOST", "XDG_RUNTIME_DIR", "XDG_DATA_HOME")
    env = {"XDG_DATA_HOME": os.path.expanduser("~/.local/share")}  # noqa: PTH111
    env |= {name: os.environ[name] for name in names if name in os.environ}
    with scratch_project([], Counts(attempts, attempts), **env) as project:
        yield project


def _oracle(attempts: int, *flags: str) -> Command:
    return trialkit(
        "bench", "container_task", "--agent", "oracle", "--sandbox", "podman", "--repeats", attempts, "-j", 1, *flags
    )


def container() -> Iterator[Row]:
    with _podman_project(ATTEMPTS) as project:
        bare = Command("bare `podman run --rm`", ["sh", "bare_podman.sh", ATTEMPTS])
        timings = project.measure(1, _oracle(ATTEMPTS), bare)
    yield time_ratio(f"{ATTEMPTS} trivial attempts on Podman, of one container each", *timings, "at most 3")


def beside_harbor() -> Iterator[Row]:
    if not shutil.which("harbor"):
        raise Unavailable("it needs the harbor command, which needs Python 3.12 or later")
    with _podman_project(ATTEMPTS_BESIDE_HARBOR) as project:
        environment = project.folder / "container_task/environment"
        environment.mkdir()
        (environment / "docker-compose.yaml").write_text(_COMPOSE_FILE)
        harbor = Command("Harbor", ["sh", "with_harbor.sh", ATTEMPTS_BESIDE_HARBOR])
        timings = project.measure(1, _oracle(ATTEMPTS_BESIDE_HARBOR), harbor)
    yield time_ratio(f"{ATTEMPTS_BESIDE_HARBOR} trivial attempts on Podman, with a Compose file", *timings)


def workspace() -> Iterator[Row]:
    with _podman_project(1) as project:
        task = project.folder / "container_task"
        size = WORKSPACE_MB * 10**6
        # Half of it is one file, and the other half is files of 100 kB.
        (task / "solution/solve.sh").write_text(
            f"#!/bin/sh\nmkdir /app; cd /app; head -c {size // 2} /dev/urandom >large; split -a 4 -b 100000 large\n"
        )
        (task / "tests/test.sh").write_text(
            f'#!/bin/sh\n[ "$(cat /app/* | wc -c)" = {size} ] && echo 1 >/logs/verifier/reward.txt\n'
        )
        [timing] = project.measure(1, _oracle(1, "--verifier", "separate"))
    yield Row(
        f"a {WORKSPACE_MB} MB workspace sent to a separate verifier: peak memory, against {MAX_MEMORY_MB} MB",
        timing.megabytes / MAX_MEMORY_MB,
        "under 1",
        ours=f"{timing.megabytes:.0f} MB",
    )
