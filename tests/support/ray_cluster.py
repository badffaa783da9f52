"""A Ray cluster in a network namespace that has loopback alone, since Ray contacts a public address to learn its own.

Run as a script, this file is the keeper of the namespace or of one node.
"""

import ctypes
import fcntl
import os
import shutil
import signal
import socket
import struct
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

import psutil

_BIN = Path(sys.executable).parent
_UNSHARE = ["unshare", "--net"] if os.geteuid() == 0 else ["unshare", "--map-root-user", "--net"]
_ENTER = ["--net"] if os.geteuid() == 0 else ["--user", "--net", "--preserve-credentials"]
_SET_FLAGS, _UP, _SUBREAPER = 0x8914, 0x1, 36


def lacking():
    """Why there can be no cluster on this machine, if there cannot."""
    if not find_spec("ray"):
        return "needs Ray"
    if not shutil.which("nsenter") or subprocess.run([*_UNSHARE, "--mount", "true"], capture_output=True).returncode:
        return "needs unshare, nsenter and the right to make namespaces"
    return None


class Kept:
    """A command and all that it starts, which end together, at the latest when this process does."""

    def __init__(self, prefix, command=(), **options):
        self._keeper = subprocess.Popen(
            [*prefix, sys.executable, "-P", __file__, *map(str, command)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
            **options,
        )
        self.pid = self._keeper.pid

    def ready(self):
        said = self._keeper.stdout.readline()
        assert said == b"ready\n", (said + self._keeper.stdout.read()).decode()
        return self

    @property
    def ended(self):
        return self._keeper.poll() is not None

    def processes(self):
        return psutil.Process(self.pid).children(recursive=True)

    def freeze(self):
        """As a machine that loses power: it goes silent, and no connection is closed."""
        _signal_all(self.processes(), signal.SIGSTOP)

    def kill(self):
        """SIGKILL, with none left running to tell of another's death."""
        self._keeper.stdin.close()
        self._keeper.wait(60)
        self._keeper.stdout.close()


class Network:
    """The namespace, with a folder for Ray's own files. `prefix` runs a command inside."""

    def __init__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="ray-", dir="/tmp"))  # Short, for the sake of its sockets' paths.
        self.env = {"RAY_TMPDIR": str(self.folder), "RAY_AUTH_TOKEN": os.urandom(16).hex()}
        self.env["GRPC_ENABLE_FORK_SUPPORT"] = "0"  # Or what the server of ray:// starts may die in the fork.
        self.env["RAY_worker_niceness"] = "0"  # At Ray's 15, workers starve on a busy machine.
        self._kept = [Kept(_UNSHARE).ready()]
        self.prefix = ["nsenter", f"--target={self._kept[0].pid}", *_ENTER]

    def attach(self, project):
        """From now on the project's commands run inside, with the process ids that they would have had."""
        project.env |= self.env
        project.prefix = self.prefix

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        for each in reversed(self._kept):
            each.kill()
        shutil.rmtree(self.folder, ignore_errors=True)


class Cluster(Network):
    """A head with no CPU, and nodes of one CPU each, to which the `hidden` folders look empty."""

    address = "127.0.0.1:6379"
    client_address = "ray://127.0.0.1:10001"

    def __init__(self, hidden=(), nodes=2):
        super().__init__()
        self._hidden = hidden
        self.board = self.folder / "board"
        """A folder that tests and trials both see."""
        self.board.mkdir()
        try:
            self.head = self._start(
                "--head", "--port=6379", "--include-dashboard=false", "--no-monitor", "--num-cpus=0"
            )
            self.nodes = []
            for _ in range(nodes):  # Nodes that start together choose the same names for their sockets.
                self.add_node()
        except BaseException:
            self.close()
            raise

    def add_node(self, **env):
        self.nodes.append(node := self._start(f"--address={self.address}", "--num-cpus=1", **env))
        return node

    def kill_node(self, node):
        self.nodes.remove(node)
        node.kill()

    def _start(self, *flags, **env):
        number = len(self._kept)
        (home := self.folder / f"node{number}").mkdir()
        hide = 'while [ "$1" != -- ]; do mount -t tmpfs none "$1" || exit; shift; done; shift; exec "$@"'
        prefix = [*self.prefix, "unshare", "--mount", "sh", "-c", hide, "sh", *map(str, self._hidden), "--"]
        first = 10_000 + number * 200  # Each node hands out ports as if it were alone.
        flags += (f"--min-worker-port={first}", f"--max-worker-port={first + 199}", "--dashboard-agent-listen-port=0")
        flags += (f"--node-ip-address=127.0.0.{number}", "--object-store-memory=200000000", "--disable-usage-stats")
        flags += ("--include-log-monitor=false",)
        own = {"PATH": os.environ["PATH"], "HOME": str(home), "TMPDIR": str(home), "NODE": home.name, "LANG": "C.UTF-8"}
        self._kept.append(kept := Kept(prefix, [_BIN / "ray", "start", *flags], env=own | self.env | env, cwd=home))
        kept.name, kept.home = home.name, home
        return kept.ready()


def _signal_all(processes, number):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(number)


def _keep(command):
    if not command:
        with socket.socket() as any_socket:
            fcntl.ioctl(any_socket, _SET_FLAGS, struct.pack("16sH22x", b"lo", _UP))
    assert [name for _, name in socket.if_nameindex() if name.startswith(("eth", "en", "wl"))] == []
    ctypes.CDLL(None).prctl(_SUBREAPER, 1)  # Orphans stay our descendants.
    try:
        with tempfile.TemporaryFile() as log:
            if command and subprocess.run(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log).returncode:
                log.seek(0)
                sys.stdout.buffer.write(log.read())
                return
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # And leave no zombies.
        print("ready", flush=True)
        sys.stdin.read()
    finally:
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        while left := [each for each in psutil.Process().children(recursive=True) if each.is_running()]:
            _signal_all(left, signal.SIGSTOP)
            _signal_all(left, signal.SIGKILL)
            time.sleep(0.02)
            with suppress(ChildProcessError):
                os.waitpid(-1, os.WNOHANG)


if __name__ == "__main__":
    _keep(sys.argv[1:])
