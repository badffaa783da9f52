"""The bubblewrap backend.

A shell is the sandbox's first process, which nothing inside can kill. It reads lines from a socket and starts each
command as a job, so background processes live on between commands and no interpreter has to start. The files are in
memory, and the host reaches them through /proc. When the socket closes, however the host ends, the kernel ends it all.
"""

import json
import os
import re
import shutil
import signal
import socket
import stat
import subprocess
import threading
from contextlib import ExitStack, suppress
from functools import cache
from itertools import count
from shlex import quote

from trialkit.core.errors import OutsideError
from trialkit.sandbox import system
from trialkit.sandbox.backend import Printed, ReachableFiles
from trialkit.sandbox.pipes import pour, pouring, receive
from trialkit.sandbox.root import Root
from trialkit.sandbox.spec import DEFAULT_WORKDIR, Spec

READ_ONLY_USR = ["--ro-bind", "/usr", "/usr"]
_ISOLATION = ["--unshare-all", "--unshare-user", "--uid", "0", "--gid", "0", "--hostname", "sandbox"]
_ISOLATION += ["--cap-drop", "ALL", "--new-session", "--die-with-parent", "--as-pid-1"]
_KILLED = 128 + signal.SIGKILL
# With nothing for a shell to do, the job's own runs it: starting another costs a millisecond or two.
_PLAIN_PYTHON = re.compile(r"python3?( [\w./=-]+)*", re.ASCII)


def installed() -> str | None:
    return _found(os.environ.get("PATH"))


@cache
def _found(path: str | None) -> str | None:
    return shutil.which("bwrap", path=path)


def command_line(spec: Spec, usr: list[str]) -> list[str]:
    network = ["--share-net"] if spec.options.network else []
    return [installed() or "bwrap", *_ISOLATION, *network, *system.mounts(spec, usr)]


@cache
def trouble(bwrap: str, overlay: bool = False) -> str | None:
    """Why this bubblewrap cannot start a sandbox on this machine, if it cannot."""
    if not (bash := system.program("bash")):
        return "the system has no bash"
    usr = ["--overlay-src", "/usr", "--tmp-overlay", "/usr"] if overlay else READ_ONLY_USR
    line = [bwrap, *command_line(Spec("bubblewrap"), usr)[1:], bash, "-c", ":"]
    done = subprocess.run(line, env={}, stdin=subprocess.DEVNULL, capture_output=True, text=True, errors="replace")
    return (done.stderr.strip() or f"it exited with {done.returncode}") if done.returncode else None


class Bubblewrap:
    prefix = ""

    def __init__(self, spec: Spec, workdir: str | None, env: dict[str, str]) -> None:
        self.workdir = spec.options.workdir or workdir or DEFAULT_WORKDIR
        self._spec = spec
        self._env = system.environment(spec) | env
        self._jobs = count()
        self._sending = threading.Lock()
        self._held = ExitStack()
        self._first: int | None = None

    async def start(self, usr: list[str]) -> None:
        self._control, theirs = socket.socketpair()
        self._control.settimeout(10)
        with theirs, ExitStack() as pipe:
            info, info_end = os.pipe()
            pipe.callback(os.close, info)
            try:
                line = [*command_line(self._spec, usr), "--info-fd", str(info_end), "--chdir", "/"]
                line += [bash := system.program("bash") or "bash", "--norc", "-s"]
                env = {"SHELL": bash, "HOME": "/root"}  # Or each bash would look them up, for a third of a millisecond.
                fd = theirs.fileno()
                self._process = subprocess.Popen(
                    line, stdin=fd, stdout=fd, stderr=fd, pass_fds=[info_end], env=env, process_group=0
                )  # Its own group: the first Ctrl+C lets running trials end.
            finally:
                os.close(info_end)
            theirs.close()
            try:
                await self._meet(info)
            except BaseException:
                await self.stop()
                raise

    async def _meet(self, info: int) -> None:
        with suppress(OutsideError):  # If it has already failed, what it said is the better message.
            # LC_ALL, which is not exported, keeps a job's shell from loading the locale that it passes on.
            self._send("exec 2>/dev/null; set -m; LC_ALL=C; echo ready")
        said = b""
        while not said.endswith(b"ready\n"):
            if not (chunk := await receive(self._control.fileno())):
                raise OutsideError("sandbox", f"bubblewrap did not start: {said.decode(errors='replace').strip()}")
            said += chunk
        pid = json.loads(os.read(info, 65536))["child-pid"]
        self._first = os.pidfd_open(pid)
        self._held.callback(os.close, self._first)
        self._dev = os.open(f"/proc/{pid}/root/dev", os.O_RDONLY | os.O_DIRECTORY)
        self._held.callback(os.close, self._dev)
        self.files = ReachableFiles(Root(f"/proc/{pid}/root"))
        self.files.root.put("/", system.first_files(self._spec.options.python))
        self.files.root.put(self.workdir, {})

    async def execute(self, command: str, cwd: str, env: dict[str, str], printed: Printed) -> int:
        job = next(self._jobs)
        with ExitStack() as pipes:
            output, status = (self._pipe(f".{name}{job}", pipes) for name in ("out", "end"))
            self._send(self._job(job, command, cwd, env))
            said = b""
            try:
                with pouring(output, printed):
                    while not said.endswith(b"\n") and (chunk := await receive(status)):
                        said = (said + chunk)[-16:]
            finally:
                if not said.endswith(b"\n"):  # Cancelled, or the shell that waited for it was killed: it may still run.
                    with suppress(OutsideError):
                        self._send(f"kill -9 -- -$job{job}")
            if self._first is None or self._process.poll() is not None:
                raise OutsideError("sandbox", "the sandbox ended while a command ran")
            if pour(output, Printed(0)):
                # What a background process prints from now on is thrown away inside, where it costs the host nothing.
                self._send(f"{{ rm /dev/.out{job} /dev/.end{job}; exec cat; }} </dev/.out{job} >/dev/null &")
                self._held.push(pipes.pop_all())
            return int(said) if said.strip().isdigit() else _KILLED

    def _job(self, job: int, command: str, cwd: str, env: dict[str, str]) -> str:
        options = self._spec.options
        variables = " ".join(quote(f"{name}={value}") for name, value in (self._env | env).items())
        # A limit on address space would stop Node, Go and Java, which reserve far more than they use.
        limits = f"ulimit -c 0 -d {options.memory_mb << 10} -u {options.processes}"
        shell = f"exec -a bash {system.program('bash')} -c {quote(command)}"
        if _PLAIN_PYTHON.fullmatch(command):
            shell = f"hash {command.split()[0]} 2>/dev/null && exec {command}; {shell}"
        run = f"({limits} 2>/dev/null; export {variables}; cd {quote(cwd)} || cd /; {shell})"
        return f"{{ {run} </dev/null >/dev/.out{job} 2>&1; echo $?; }} >/dev/.end{job} & job{job}=$!"

    def _pipe(self, name: str, pipes: ExitStack) -> int:
        """A named pipe in /dev, which has room even when the sandbox's disk is full."""
        os.mkfifo(name, dir_fd=self._dev)
        pipes.callback(self._unlink, name)
        fd = os.open(name, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW, dir_fd=self._dev)
        pipes.callback(os.close, fd)
        if not stat.S_ISFIFO(os.fstat(fd).st_mode):
            raise OutsideError("sandbox", "something in the sandbox replaced the pipe of a command")
        return fd

    def _unlink(self, name: str) -> None:
        if self._first is not None:
            with suppress(OSError):
                os.unlink(name, dir_fd=self._dev)

    def _send(self, line: str) -> None:
        try:
            with self._sending:
                self._control.sendall(f"{line}\n".encode(errors="replace"))
        except OSError as error:
            raise OutsideError("sandbox", f"the sandbox has ended or does not answer: {error}") from None

    async def stop(self) -> None:
        first, self._first = self._first, None
        with self._control, self._held:
            if first is None:
                self._process.kill()
            else:
                with suppress(ProcessLookupError):
                    signal.pidfd_send_signal(first, signal.SIGKILL)
                # bubblewrap holds the socket until its child, and so every process inside, is gone.
                while await receive(self._control.fileno()):
                    pass
            self._process.wait()
        vars(self).pop("files", None)
