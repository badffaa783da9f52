"""Isolation and limits. Each test aims only at files and loopback servers that it sets up."""

import os
import socket
import subprocess
import sys

import psutil
import pytest
from support.project import until
from support.sandboxes import lay_out, sleeper

from trialkit.errors import OutsideError
from trialkit.sandbox.backends.bubblewrap import host_system
from trialkit.sandbox.selection import choose_sandbox
from trialkit.sandbox.spec import SandboxSpec
from trialkit.sandbox.startup import open_sandbox


async def test_the_hosts_files_are_out_of_reach(opened, tmp_path):
    lay_out(tmp_path, {".trialkit/store.db": "private"})
    sandbox = await opened()
    assert not await sandbox.run(f"test -e {tmp_path}")
    await sandbox.run(f"ln -s {tmp_path}/.trialkit/store.db link; ln -s ../../../../../..{tmp_path} up")
    for path in ("link", "up/.trialkit/store.db", f"../../../../..{tmp_path}/.trialkit/store.db"):
        await sandbox.write(path, "changed")
    assert (tmp_path / ".trialkit/store.db").read_text() == "private"
    assert (await sandbox.run("cat link")).output == "changed"
    assert "CapEff:\t0000000000000000" in (await sandbox.run("cat /proc/self/status")).output
    with pytest.raises(PermissionError, match="only a command"):
        await sandbox.read("/proc/1/status")


def test_a_project_beneath_usr_is_masked():
    arguments = " ".join(
        host_system.mount_arguments(SandboxSpec("bubblewrap", hidden=("/usr/include", "/usr/bin", "/home")), [])
    )
    assert "--tmpfs /usr/include" in arguments and "--tmpfs /usr/bin" not in arguments and "/home" not in arguments


@pytest.mark.parametrize("network", [False, True])
async def test_the_network_is_there_only_when_asked_for(opened, network):
    with socket.create_server(("127.0.0.1", 0)) as server:
        ran = await (await opened(network=network)).run(f": </dev/tcp/127.0.0.1/{server.getsockname()[1]}")
    assert bool(ran) is network


async def test_binds_are_read_only(opened, tmp_path):
    lay_out(tmp_path, {"agent/run": "original"})
    sandbox = await opened(binds={"/opt/agent": "agent"})
    assert await sandbox.read("/opt/agent/run") == "original"
    assert "Read-only" in (await sandbox.run("echo x >/opt/agent/run")).output
    with pytest.raises(OSError, match="Read-only"):
        await sandbox.write("/opt/agent/run", "x")
    with pytest.raises(OutsideError, match=r"did not start.*nowhere") as raised:
        await opened(binds={"/opt/agent": "nowhere"})
    assert raised.value.source == "sandbox"


async def test_memory_and_disk_are_limited(opened):
    sandbox = await opened(memory_mb=100, disk_mb=5)
    assert "MemoryError" in (await sandbox.run("ulimit -d unlimited; python3 -c 'bytearray(200 << 20)'")).output
    assert "No space left" in (await sandbox.run("head -c 10M /dev/zero >big")).output
    assert (await sandbox.run("echo still here")).output == "still here\n"


async def test_it_survives_a_command_that_kills_its_shells(opened):
    command, runs = sleeper()
    sandbox = await opened()
    assert await sandbox.run("kill -9 1; kill -TERM 1; kill -INT 1; rm -rf /app")
    ran = await sandbox.run(f"{command} & until grep -qa ^sleep /proc/$!/cmdline; do :; done; kill -9 $PPID; wait")
    assert ran.exit_code == 137
    until(lambda: not runs())  # What is reported as killed does not go on in the background.
    assert (await sandbox.run("echo here")).output.endswith("No such file or directory\nhere\n")


async def test_a_plain_python_command_runs_as_any_other(opened):
    source = "import os, sys; print(sys.argv[1:], os.getcwd(), os.environ['A'], flush=True); bytearray(200 << 20)"
    sandbox = await opened(memory_mb=100, env={"A": "1"}, files={"a.py": source})
    assert await sandbox.run("python a.py --b=c") == await sandbox.run("python a.py '--b=c'")
    assert "MemoryError" in (await sandbox.run("python a.py")).output
    assert (await sandbox.run("python a.py", env={"PATH": "/nowhere"})).exit_code == 127


async def test_the_current_python_brings_its_packages(opened, monkeypatch, request):
    monkeypatch.setattr(sys, "executable", f"/home/..{sys.executable}")  # As after `../.venv/bin/python`.
    for cached in (host_system._find_interpreter, host_system.system_files):
        cached.cache_clear()
        request.addfinalizer(cached.cache_clear)
    ran = await (await opened(python="current")).run("python -c 'import pytest, sys; print(sys.prefix)'")
    assert ran.output == f"{sys.prefix}\n"


async def test_a_sandbox_that_dies_is_an_outside_error(opened):
    sandbox = await opened()
    sandbox._instance._process.kill()
    sandbox._instance._process.wait()
    with pytest.raises(OutsideError, match="stopped"):
        for _ in range(1000):
            await sandbox.run("true", timeout=1)


async def test_nothing_is_left_open(tmp_path):
    async def once():
        async with await open_sandbox(choose_sandbox(True), tmp_path, {}) as sandbox:
            await sandbox.run("sleep 9 &")
            await sandbox.run("sleep 9", timeout=0.01)
            await sandbox.snapshot()

    await once()
    before = psutil.Process().num_fds()
    for _ in range(5):
        await once()
    until(lambda: psutil.Process().num_fds() <= before + 1)  # A worker thread may hold its last call for a moment.


def test_nothing_outlives_a_killed_host(tmp_path, overlays):
    command, runs = sleeper()
    lay_out(tmp_path, {"env/Dockerfile": "FROM x\nRUN touch /usr/local/made"})
    (temporary := tmp_path / "tmp").mkdir()
    script = f"""
import asyncio, pathlib
from trialkit.sandbox.selection import choose_sandbox
from trialkit.sandbox.startup import open_sandbox
async def main():
    spec = choose_sandbox(dict(dockerfile="env/Dockerfile", gateway=True), "bubblewrap")
    sandbox = await open_sandbox(spec, pathlib.Path(), {{}})
    await sandbox.run("setsid {command} & sleep 100", timeout=0)
asyncio.run(main())
"""
    env = os.environ | {"TMPDIR": str(temporary)}
    with subprocess.Popen([sys.executable, "-c", script], env=env, cwd=tmp_path) as host:
        try:
            until(runs)
            assert list(temporary.glob("*/*/usr/local/made"))
        finally:
            host.kill()
    until(lambda: not runs() and not any(temporary.iterdir()))
