"""`doctor` tries each backend with a real command."""

import shutil

import pytest

from trialkit.api.doctor import diagnose
from trialkit.errors import UsageError
from trialkit.sandbox.backends.bubblewrap.instance import BubblewrapInstance
from trialkit.sandbox.selection import choose_sandbox


@pytest.fixture(autouse=True)
def empty_project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def check_bubblewrap():
    return next(diagnosis for diagnosis in diagnose(None) if diagnosis.subject == "bubblewrap")


def test_a_backend_that_starts_but_cannot_run_a_command_is_broken(monkeypatch):
    if not shutil.which("bwrap"):
        pytest.skip("needs bubblewrap")
    assert check_bubblewrap().state == "ok"

    async def execute(*_):
        raise AttributeError("module 'os' has no attribute 'mkfifo'")

    monkeypatch.setattr(BubblewrapInstance, "execute", execute)
    diagnosis = check_bubblewrap()
    assert diagnosis.state == "broken"
    assert "mkfifo" in diagnosis.detail


@pytest.mark.parametrize(
    ("error", "is_apparmor"),
    [
        ("bwrap: setting up uid map: Permission denied", True),
        ("bwrap: loopback: Failed RTM_NEWADDR: Operation not permitted", True),
        ("bwrap: Unknown option --perms", False),
    ],
)
def test_the_apparmor_block_is_explained(tmp_path, monkeypatch, error, is_apparmor):
    bwrap = tmp_path / "bwrap"
    bwrap.write_text(f"#!/bin/sh\necho '{error}' >&2\nexit 1\n")
    bwrap.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))

    with pytest.raises(UsageError) as raised:
        choose_sandbox(True)
    for message in (check_bubblewrap().detail, str(raised.value)):
        assert error in message
        assert ("sysctl -w kernel.apparmor_restrict_unprivileged_userns=0" in message) == is_apparmor
