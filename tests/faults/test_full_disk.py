"""A real disk fills up: a small tmpfs, in a mount namespace that only the commands under test enter."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest
from support.ledger import EXIT, FEW, Ledger, audit, left_by

_AS_USER = os.geteuid() != 0
_MOUNT = 'mount -t tmpfs -o size=16m none "$0" && echo ready && exec cat'


class Disk:
    def __init__(self, path, keeper):
        self.path = path
        """As the commands see it."""
        self.seen = Path(f"/proc/{keeper}/root{path}")
        """As the test does."""

    def leave(self, kilobytes):
        self.free()
        with (self.seen / "ballast").open("wb") as ballast:
            os.posix_fallocate(ballast.fileno(), 0, shutil.disk_usage(self.seen).free - kilobytes * 1024)

    def free(self):
        (self.seen / "ballast").unlink(missing_ok=True)


@pytest.fixture
def disk(project, tmp_path):
    (path := tmp_path / "disk").mkdir()
    if not shutil.which("nsenter"):
        pytest.skip("needs unshare and nsenter")
    command = ["unshare", "--mount", *["--map-root-user"] * _AS_USER, "sh", "-c", _MOUNT, path]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as keeper:
        if not keeper.stdout.readline():
            pytest.skip("needs the right to make a mount namespace")
        as_user = ["--user", "--preserve-credentials"] * _AS_USER
        project.prefix = ["nsenter", f"--target={keeper.pid}", "--mount", *as_user, "env", "-C", str(project.root)]
        yield Disk(path, keeper.pid)


def told(done, place):
    """The command failed, and said where and what to do."""
    said = f"{done.stdout}{done.stderr}"
    assert done.returncode in (2, 3) and "Traceback" not in said, f"exit {done.returncode}\n{said}"
    assert str(place) in said and "is full. Free some space" in said, said
    return said


def test_a_store_that_fills_again_and_again_ends_as_a_calm_run_does(project, disk, calm, tmp_path):
    Ledger(project, tmp_path / "board", FEW)
    project.env["TRIALKIT_STORE"] = str(disk.path / "store")
    disk.leave(8)
    told(project.cli("run"), disk.path)
    disk.leave(500)
    assert "--resume" in told(project.cli("run", "-j", "2"), disk.path)
    disk.leave(100)
    told(project.cli("run", "--resume", "--workers", "1"), disk.path)
    disk.free()
    printed = project.run("--resume", code=EXIT)
    assert not list(disk.seen.rglob("*.part"))
    assert audit(left_by(shutil.copytree(disk.seen / "store", tmp_path / "copy"), printed), calm) == []


def test_a_full_cache_stops_the_run_and_a_resume_records_the_rest(project, disk, provider):
    project.eval("""
        @tk.eval(cases=[{"id": n} for n in range(8)])
        async def demo(id):
            assert (await tk.model("openai/m").chat(str(id))).text == "ok"
    """)
    project.write("trialkit.toml", f'cache = "use"\ncache_dir = "{disk.path}/cache"')
    disk.leave(12)
    told(project.cli("run", "-j", "1"), disk.path)
    disk.free()
    assert not list(disk.seen.rglob("*.part"))
    project.run("--resume")
    project.run("--cache", "only")


def test_a_full_temporary_folder_is_named(project, disk):
    project.eval("tk.eval(lambda: None, name='demo', cases=[{'id': n, 'text': 'x' * 10**6} for n in range(6)])")
    disk.leave(64)
    assert "TMPDIR" in told(project.cli("run", env={"TMPDIR": str(disk.path)}), disk.path)


def test_a_file_that_does_not_fit_fails_the_command_and_leaves_no_part(project, disk):
    project.eval("tk.eval(lambda: None, name='demo', repeats=200)")
    disk.leave(4)
    told(project.cli("run", "--junit", disk.path / "junit.xml"), disk.path)
    told(project.cli("export", "-o", disk.path / "run.zip"), disk.path)
    assert [path.name for path in disk.seen.iterdir()] == ["ballast"]
    disk.leave(0)
    with (disk.seen / "summary.json").open("w") as file:
        told(project.cli("run", "--resume", "--json", stdout=file), "the output")
    disk.free()
    project.run("--resume", "--junit", disk.path / "junit.xml")
    assert (disk.seen / "junit.xml").read_text().count("<testcase") == 200
