"""What is particular to containers, on a real engine. test_conformance.py has the rest."""

import subprocess

import pytest

from trialkit.errors import OutsideError
from trialkit.sandbox.sandbox import CommandResult

pytestmark = pytest.mark.usefixtures("real_engine")


@pytest.mark.parametrize("engine", ["podman", "docker"])
async def test_a_container_has_its_limits_and_is_removed(opened, real_engine, engine):
    sandbox = await opened(engine, memory_mb=64, cpus=1, env={"TOKEN": "made-up"})
    assert (await sandbox.run("ls /sys/class/net; echo $TOKEN $PWD")).output == "lo\nmade-up /app\n"
    assert await sandbox.run("grep 'NoNewPrivs:.1' /proc/self/status")
    [run] = real_engine.calls("run")
    assert all(flag in run for flag in ("--memory 64m", "--cpus 1", "--pids-limit 1024"))
    assert "made-up" not in (real_engine.folder / "calls").read_text()
    await sandbox.close()
    name = run.partition("--name ")[2].split()[0]
    assert subprocess.run([engine, "container", "inspect", name], capture_output=True).returncode != 0


async def test_commands_cannot_disturb_the_shell_that_runs_them(opened):
    sandbox = await opened("podman")
    kill_all = "for p in /proc/[0-9]*; do [ $(cat $p/comm) = {} -a $p != /proc/1 ] && kill -9 ${{p#/proc/}}; done 2>&-"
    assert await sandbox.run(kill_all.format("cat") + "; sleep 0.2; echo after") == CommandResult(0, "after\n")
    assert (await sandbox.run(kill_all.format("sh"))).exit_code == 137
    assert (await sandbox.run("kill -9 $PPID")).exit_code == 137
    assert await sandbox.run(r"yes & sleep 0.1; printf '\036'")
    assert await sandbox.run(r"printf 'a\036'", env={"PATH": "/none"}) == CommandResult(0, "a\x1e")

    # No standard signal is ignored. Those from 32 up belong to the C library, and depend on what started the engine.
    _, ignored_mask = (await sandbox.run("grep SigIgn /proc/self/status")).output.split()
    assert int(ignored_mask, 16) % 2**31 == 0

    # The content of a file that cannot be written must not be run as commands.
    with pytest.raises(IsADirectoryError):
        await sandbox.write("/tmp", "touch /ran\n" * 100_000)
    await sandbox.write("empty", "")
    assert await sandbox.run("[ ! -e /ran ] && [ -f empty ]")


async def test_a_missing_image_is_an_outside_error(opened, missing_image):
    with pytest.raises(OutsideError, match=rf"(?s)did not start a container.*{missing_image}"):
        await opened("podman", image=missing_image)
