"""One running bubblewrap sandbox.

The sandbox's first process is a shell, which nothing inside can kill. That control shell reads lines from a socket and
starts each command as a background job. So background processes survive between commands, and no interpreter has to
start. The files are in memory, and the host reaches them through /proc. When the socket closes, however the host ends,
the shell exits and the kernel kills everything inside.
"""

import json
import os
import re
import signal
import socket
import stat
import subprocess
import threading
from contextlib import ExitStack, suppress
from itertools import count
from shlex import quote

from trialkit.errors import OutsideError
from trialkit.sandbox.backends.bubblewrap import host_system
from trialkit.sandbox.backends.bubblewrap.command_line import bwrap_arguments, find_bwrap
from trialkit.sandbox.confined import ConfinedFileSystem, ConfinedFolder
from trialkit.sandbox.output import OutputBuffer
from trialkit.sandbox.pipes import collect_output, has_writer, read_chunk
from trialkit.sandbox.spec import DEFAULT_WORKDIR, SandboxSpec

_EXIT_KILLED = 137  # A shell reports SIGKILL this way.
# A command like this uses no shell feature, so it needs no bash of its own. That saves a millisecond or two.
_SIMPLE_PYTHON_COMMAND = re.compile(r"python3?( [\w./=-]+)*", re.ASCII)
# Code in the sandbox can write to a status pipe too, so only this many of its last bytes are kept.
_MAX_STATUS_BYTES = 16


class BubblewrapInstance:
    """A bubblewrap sandbox. `image_workdir` and `image_env` come from a Dockerfile's WORKDIR and ENV."""

    def __init__(
        self,
        spec: SandboxSpec,
        *,
        image_workdir: str | None = None,
        image_env: dict[str, str] | None = None,
        notes: tuple[str, ...] = (),
    ) -> None:
        self.workdir = spec.options.workdir or image_workdir or DEFAULT_WORKDIR
        self.path_prefix = ""
        self.notes = notes
        self._spec = spec
        self._env = host_system.default_env(spec) | (image_env or {})
        self._job_ids = count()
        self._send_lock = threading.Lock()
        self._cleanup = ExitStack()
        self._shell_pid: int | None = None  # Set only while the sandbox is running.

    async def start(self, usr_mount: list[str]) -> None:
        """Start the control shell, and wait until it is ready. `usr_mount` holds bwrap's arguments for /usr."""
        self._control_socket, shell_socket = socket.socketpair()
        self._control_socket.settimeout(10)
        with shell_socket, ExitStack() as cleanup:
            info_read_fd, info_write_fd = os.pipe()
            cleanup.callback(os.close, info_read_fd)
            try:
                self._process = self._spawn(usr_mount, shell_socket.fileno(), info_write_fd)
            finally:
                os.close(info_write_fd)
            # With our copy closed, the control socket reaches its end as soon as bwrap exits.
            shell_socket.close()
            try:
                await self._wait_until_ready()
                info = json.loads(os.read(info_read_fd, 65536))
                self._set_up_files(info["child-pid"])
            except BaseException:
                await self.stop()
                raise

    def _spawn(self, usr_mount: list[str], socket_fd: int, info_fd: int) -> subprocess.Popen[bytes]:
        bash = host_system.find_system_program("bash") or "bash"
        argv = [find_bwrap() or "bwrap", *bwrap_arguments(self._spec, usr_mount)]
        argv += ["--info-fd", str(info_fd), "--chdir", "/"]
        argv += [bash, "--norc", "-s"]
        return subprocess.Popen(
            argv,
            stdin=socket_fd,
            stdout=socket_fd,
            stderr=socket_fd,
            pass_fds=[info_fd],
            # Without these, each bash would spend a third of a millisecond looking them up.
            env={"SHELL": bash, "HOME": "/root"},
            # In its own process group the sandbox does not receive the first Ctrl+C, which lets running trials finish.
            process_group=0,
        )

    async def _wait_until_ready(self) -> None:
        # If bwrap has already failed, its own output makes a better message than the failure to send.
        with suppress(OutsideError):
            # `set -m` gives each job its own process group. LC_ALL is not exported: it only keeps a job's subshell from
            # loading the locale that it passes on to the command.
            self._send("exec 2>/dev/null; set -m; LC_ALL=C; echo ready")
        received = b""
        while not received.endswith(b"ready\n"):
            chunk = await read_chunk(self._control_socket.fileno())
            if not chunk:
                message = received.decode(errors="replace").strip()
                raise OutsideError("sandbox", f"bubblewrap did not start: {message}")
            received += chunk

    def _set_up_files(self, shell_pid: int) -> None:
        self._shell_pid = shell_pid
        self._dev_fd = os.open(f"/proc/{shell_pid}/root/dev", os.O_RDONLY | os.O_DIRECTORY)
        self._cleanup.callback(os.close, self._dev_fd)
        self.files = ConfinedFileSystem(ConfinedFolder(f"/proc/{shell_pid}/root"))
        self.files.root.write_tree("/", host_system.system_files(self._spec.options.python))
        self.files.root.write_tree(self.workdir, {})

    async def execute(self, command: str, cwd: str, env: dict[str, str], output: OutputBuffer) -> int:
        job_id = next(self._job_ids)
        with ExitStack() as pipes:
            output_fd = self._create_pipe(f".out{job_id}", pipes)
            status_fd = self._create_pipe(f".end{job_id}", pipes)
            self._send(self._job_script(job_id, command, cwd, env))
            status = b""
            try:
                with collect_output(output_fd, output):
                    status = await _read_status(status_fd)
            finally:
                # The call was cancelled, or the subshell that reports the status was killed. The command may still run.
                if not status.endswith(b"\n"):
                    with suppress(OutsideError):
                        self._send(f"kill -9 -- -$job{job_id}")

            if self._shell_pid is None or self._process.poll() is not None:
                raise OutsideError("sandbox", "the sandbox stopped while a command was running")
            if has_writer(output_fd):
                # A background process holds the pipe. Its output is discarded inside, where it costs the host nothing.
                output_pipe = f"/dev/.out{job_id}"
                self._send(f"{{ rm {output_pipe} /dev/.end{job_id}; exec cat; }} <{output_pipe} >/dev/null &")
                self._cleanup.push(pipes.pop_all())
        if status.strip().isdigit():
            return int(status)
        return _EXIT_KILLED

    def _job_script(self, job_id: int, command: str, cwd: str, env: dict[str, str]) -> str:
        """Return the line that makes the control shell run `command` and write its exit code to the status pipe."""
        options = self._spec.options
        variables = self._env | env
        assignments = " ".join(quote(f"{name}={value}") for name, value in variables.items())
        # -d limits data, not address space. Node, Go and Java reserve far more address space than they use.
        set_limits = f"ulimit -c 0 -d {options.memory_mb * 1024} -u {options.processes}"
        run_command = f"exec -a bash {host_system.find_system_program('bash')} -c {quote(command)}"
        if _SIMPLE_PYTHON_COMMAND.fullmatch(command):
            program = command.split()[0]
            run_command = f"hash {program} 2>/dev/null && exec {command}; {run_command}"
        subshell = f"({set_limits} 2>/dev/null; export {assignments}; cd {quote(cwd)} || cd /; {run_command})"
        job = f"{{ {subshell} </dev/null >/dev/.out{job_id} 2>&1; echo $?; }} >/dev/.end{job_id}"
        return f"{job} & job{job_id}=$!"

    def _create_pipe(self, name: str, cleanup: ExitStack) -> int:
        """Create and open a named pipe in the sandbox's /dev, which has room even when the sandbox's disk is full."""
        os.mkfifo(name, dir_fd=self._dev_fd)
        cleanup.callback(self._remove_pipe, name)
        fd = os.open(name, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW, dir_fd=self._dev_fd)
        cleanup.callback(os.close, fd)
        if not stat.S_ISFIFO(os.fstat(fd).st_mode):
            raise OutsideError("sandbox", "a process in the sandbox replaced a command's output pipe")
        return fd

    def _remove_pipe(self, name: str) -> None:
        # Once the sandbox has stopped, the descriptor of /dev is closed and its number may have been reused.
        if self._shell_pid is not None:
            with suppress(OSError):
                os.unlink(name, dir_fd=self._dev_fd)

    def _send(self, line: str) -> None:
        """Send one line to the control shell."""
        try:
            with self._send_lock:
                self._control_socket.sendall(f"{line}\n".encode(errors="replace"))
        except OSError as error:
            raise OutsideError("sandbox", f"the sandbox has stopped or does not respond: {error}") from None

    async def stop(self) -> None:
        shell_pid = self._shell_pid
        self._shell_pid = None
        with self._control_socket, self._cleanup:
            if shell_pid is None:
                self._process.kill()
            else:
                # bwrap exits together with the shell. After that, the shell's id may be another process's.
                if self._process.poll() is None:
                    with suppress(ProcessLookupError):
                        os.kill(shell_pid, signal.SIGKILL)
                # bwrap keeps the socket open until the shell, and with it every process inside, is gone.
                while await read_chunk(self._control_socket.fileno()):
                    pass
            self._process.wait()
        # The in-memory files are freed only when the last descriptor of their root is closed.
        if hasattr(self, "files"):
            del self.files


async def _read_status(fd: int) -> bytes:
    """Read a job's status line. The result has no final newline if the pipe closed before the line was complete."""
    status = b""
    while not status.endswith(b"\n"):
        chunk = await read_chunk(fd)
        if not chunk:
            break
        status = (status + chunk)[-_MAX_STATUS_BYTES:]
    return status
