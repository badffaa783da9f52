"""Fixtures for tests that open sandboxes. Only `real_engine`, in engines.py, reaches a container engine."""

import os
from textwrap import dedent

import psutil
import pytest

from trialkit.sandbox.backends.bubblewrap.command_line import find_bwrap, probe_bwrap
from trialkit.sandbox.selection import choose_sandbox, unavailable_reason
from trialkit.sandbox.startup import open_sandbox

LONGER = (0.25, 1, 4, 16)
"""Time limits to try in turn, where a test needs something to happen before the limit on a machine of any speed."""


class Engines:
    """`docker` and `podman` on the PATH. Both fail unless a test changes that."""

    def __init__(self, folder):
        self.folder = folder
        for name in ("docker", "podman"):
            self.script(name, "echo no daemon >&2; exit 1")

    def script(self, name, text):
        (self.folder / name).write_text(f"#!/bin/sh\n{text}\n")
        (self.folder / name).chmod(0o755)

    def pretend_running(self, name="docker"):
        """Makes an engine count as available, for tests that choose a backend and start nothing."""
        self.script(name, '[ "$1" = info ] || [ "$1" = ps ]')

    def calls(self, verb):
        """The command lines that `real_engine` has seen."""
        return [call for call in (self.folder / "calls").read_text().splitlines() if call.startswith(f"{verb} ")]


@pytest.fixture(autouse=True)
def engines(tmp_path_factory, monkeypatch):
    if why := unavailable_reason("bubblewrap"):
        pytest.skip(f"needs bubblewrap: {why}")
    made = Engines(tmp_path_factory.mktemp("engines"))
    monkeypatch.setenv("PATH", f"{made.folder}{os.pathsep}{os.environ['PATH']}")
    return made


@pytest.fixture
def overlays():
    if why := probe_bwrap(find_bwrap(), overlay=True):
        pytest.skip(f"needs bubblewrap 0.11 or later: {why}")


@pytest.fixture
async def opened(tmp_path):
    """Opens sandboxes, and closes them after the test."""
    sandboxes = []

    async def open_one(backend="bubblewrap", case=None, **options):
        sandboxes.append(await open_sandbox(choose_sandbox(options, backend, tmp_path), tmp_path, case or {}))
        return sandboxes[-1]

    yield open_one
    for sandbox in sandboxes:
        await sandbox.close()


def attached(running, name):
    return running.blobs[running.attachments[name].blob].decode()


def lay_out(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text if isinstance(text, bytes) else dedent(text).lstrip("\n").encode())
    return folder


def sleeper():
    """A `sleep` command that no other process has, and a function that says whether it runs."""
    seconds = f"999.{int.from_bytes(os.urandom(4))}"
    return f"sleep {seconds}", lambda: any(
        process.info["cmdline"] == ["sleep", seconds] for process in psutil.process_iter(["cmdline"])
    )
