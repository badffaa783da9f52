"""A long-lived shell inside a container, through which trialkit runs commands and moves files.

One `exec` call of an engine takes about half as long as starting a container, so an `exec` for each operation would
cost many times more than the container itself. A shell does one operation at a time. It reads scripts from its input,
and its output is the operation's data, mixed with messages that start with a random marker.
"""

import asyncio
import os
import secrets
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from shlex import quote
from typing import IO, NamedTuple

from trialkit.sandbox.pipes import read_chunk, write_all
from trialkit.sandbox.spool import read_chunks
from trialkit.system.environment import copy_environment

Sink = Callable[[bytes], object]
"""Receives an operation's output, one chunk at a time."""

EXIT_KILLED = 137  # A shell reports SIGKILL this way.
_MESSAGE_START = b"\x1e"
_MESSAGE_END = b"\x1f"
_MAX_MESSAGE_BYTES = 4000
_MAX_LAUNCH_SECONDS = 10

# Programs are looked up once, because a command's variables may change the PATH.
_START_SCRIPT = """
exec 2>/dev/null
trialkit_sh=$(command -v sh)
trialkit_bash=$(command -v bash || command -v sh)
trialkit_setsid=$(command -v setsid)
trialkit_say() {{ {say}; }}
trialkit_say ready "$(id -u) $PWD"
"""

# The command writes to a pipe of its own, which a relay (`cat`) copies to the shell's output. Once the command has
# ended, the host sends the relay's process id, and the relay is stopped. From then on, whatever the command's
# background processes print is discarded, so they cannot disturb the next operation. A relay that the command killed
# (status 137 or 143) is restarted.
# The command itself is not a background job, because a shell makes those ignore SIGINT.
_COMMAND_SCRIPT = """{{
  (
    {exports}
    cd {cwd} 2>&1 || cd /
    exec $trialkit_setsid "$trialkit_sh" -c {launcher} sh "$trialkit_bash" {command} </dev/null 2>&1
  )
  trialkit_say exited $?
  read -r trialkit_relay && kill -USR1 "$trialkit_relay"
}} | {{
  while :; do
    "$trialkit_sh" -c {relay}
    case $? in (137|143) ;; (*) break ;; esac
  done
  {{ cat <&3 >/dev/null & }} 3<&0
}}; trialkit_say done ""
"""

# The script's input is the next `size` bytes of the shell's. All of them must be consumed even if the script fails, or
# the shell would run the rest as commands.
_SCRIPT_WITH_INPUT = (
    'trialkit_say input ""; {{ head -c {size} || kill -9 $$; }} | '
    "{{ ({script}); trialkit_status=$?; cat >/dev/null; exit $trialkit_status; }}"
)
# The script's output passes through to the host, and its error output goes into the final message.
_FILE_SCRIPT = """{{
  trialkit_error=$(exec 2>&1 >&3; set -- {arguments}; {script})
}} 3>&1; trialkit_say done "$? $trialkit_error"
"""


class ShellEnded(Exception):
    """The shell could not start, or was killed. The message is what the engine printed."""


class _Message(NamedTuple):
    kind: str
    text: str


class ScriptResult(NamedTuple):
    """How a script ended."""

    exit_code: int
    error_output: str


class Shell:
    """The shell that the engine's command `exec_argv` starts. After an error or a cancellation, it must be closed."""

    def __init__(self, exec_argv: list[str]) -> None:
        self.is_root = False
        self.start_dir = "/"
        """The container's own working directory."""
        self.command_pid: str | None = None
        """The id of the running command, and of its process group, inside the container."""
        token = secrets.token_hex(8)
        self._marker = _MESSAGE_START + token.encode()
        # printf produces the control characters, so a process list that shows this text holds no message.
        self._printf = f"printf '\\036{token}%s %.{_MAX_MESSAGE_BYTES // 2}s\\037'"
        self._unread = b""
        self._is_launching = False  # A command has been sent, and has not yet reported its process id.
        self._stderr = tempfile.TemporaryFile()  # noqa: SIM115
        # In its own process group the client does not receive the first Ctrl+C, which lets running trials finish.
        self._client = subprocess.Popen(
            [*exec_argv, "sh"],
            env=copy_environment(),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._stderr,
            process_group=0,
        )
        assert self._client.stdin and self._client.stdout
        self._input_fd = self._client.stdin.fileno()
        self._output_fd = self._client.stdout.fileno()
        os.set_blocking(self._input_fd, False)

    async def start(self) -> None:
        await self._send(_START_SCRIPT.format(say=f'{self._printf} "$1" "$2"'))
        message = await self._receive()
        user_id, _, self.start_dir = message.text.partition(" ")
        self.is_root = user_id == "0"

    async def require_alive(self) -> None:
        """Raise ShellEnded if something in the container has killed the shell since its last operation."""
        await self._send('trialkit_say alive ""\n')
        await self._receive()

    async def run_command(self, command: str, cwd: str, env: dict[str, str], sink: Sink) -> int:
        """Run a command with bash, if the image has it, and return its exit code."""
        script = _COMMAND_SCRIPT.format(
            exports="\n".join(f"export {quote(f'{name}={value}')} 2>&1" for name, value in env.items()),
            cwd=quote(cwd),
            launcher=quote(f'{self._printf} started $$; exec "$1" -c "$2" "${{1##*/}}"'),
            command=quote(command),
            relay=quote(f"{self._printf} relay $$; exec cat"),
        )
        self.command_pid = None
        await self._send(script)
        try:
            return await self._follow_command(sink)
        except asyncio.CancelledError:
            # The caller needs the command's process id to kill it, and that may not have arrived yet.
            with suppress(ShellEnded, TimeoutError):
                await asyncio.wait_for(self._wait_for_command_pid(), _MAX_LAUNCH_SECONDS)
            raise

    async def _wait_for_command_pid(self) -> None:
        while self._is_launching:
            self._track_command(await self._receive())

    def _track_command(self, message: _Message) -> None:
        if message.kind != "relay":
            self._is_launching = False
        # "done" without "exited" means that the command killed the subshell that waited for it. It may still be
        # running, so its id is kept for the caller to kill it.
        if message.kind == "started":
            self.command_pid = message.text
        elif message.kind == "exited":
            self.command_pid = None

    async def _follow_command(self, sink: Sink) -> int:
        self._is_launching = True
        exit_code = None
        relay_pid = ""
        while True:
            message = await self._receive(sink if exit_code is None else None)
            self._track_command(message)
            if message.kind == "relay":
                relay_pid = message.text
            elif message.kind == "exited":
                exit_code = int(message.text)
                await self._send(f"{relay_pid}\n")
            elif message.kind == "done":
                return EXIT_KILLED if exit_code is None else exit_code

    async def run_script(
        self, script: str, arguments: Sequence[str], stdin: IO[bytes] | None = None, sink: Sink | None = None
    ) -> ScriptResult:
        """Run one of trialkit's own scripts, which starts no background process. `stdin` is a file to send whole."""
        quoted_arguments = " ".join(map(quote, arguments))
        if stdin is None:
            await self._send(_FILE_SCRIPT.format(arguments=quoted_arguments, script=f"exec </dev/null; {script}"))
        else:
            size = stdin.seek(0, os.SEEK_END)
            stdin.seek(0)
            script = _SCRIPT_WITH_INPUT.format(size=size, script=script)
            await self._send(_FILE_SCRIPT.format(arguments=quoted_arguments, script=script))
            # A shell reads ahead, so the data may follow only when the script is already running.
            await self._receive()
            for chunk in read_chunks(stdin, size):
                await self._send_bytes(chunk)
        message = await self._receive(sink)
        exit_code, _, error_output = message.text.partition(" ")
        return ScriptResult(int(exit_code), error_output)

    def close(self) -> None:
        """End the engine's client. The shell ends when it next reads its input."""
        with self._stderr, self._client:
            self._client.kill()

    async def _send(self, script: str) -> None:
        await self._send_bytes(os.fsencode(script))

    async def _send_bytes(self, data: bytes) -> None:
        try:
            await write_all(self._input_fd, data)
        except BrokenPipeError:
            raise self._ended_error() from None

    async def _receive(self, sink: Sink | None = None) -> _Message:
        """Return the next message. The output that comes before it goes to `sink`, if there is one."""
        while True:
            output_size = self._count_output_bytes()
            if sink is not None:
                sink(self._unread[:output_size])
            self._unread = self._unread[output_size:]

            if self._unread.startswith(self._marker) and _MESSAGE_END in self._unread:
                message, _, self._unread = self._unread.removeprefix(self._marker).partition(_MESSAGE_END)
                kind, _, text = message.decode(errors="replace").partition(" ")
                return _Message(kind, text)
            if len(self._unread) > _MAX_MESSAGE_BYTES:
                raise ShellEnded("a process in the container disturbed trialkit's shell")

            chunk = await read_chunk(self._output_fd)
            if not chunk:
                raise self._ended_error()
            self._unread += chunk

    def _count_output_bytes(self) -> int:
        """Return how many of the unread bytes come before a marker, or before what may be the start of one."""
        marker_index = self._unread.find(self._marker)
        if marker_index >= 0:
            return marker_index
        last_start = self._unread.rfind(_MESSAGE_START)
        if last_start >= 0 and self._marker.startswith(self._unread[last_start:]):
            return last_start
        return len(self._unread)

    def _ended_error(self) -> ShellEnded:
        self._stderr.seek(0)
        return ShellEnded(self._stderr.read(_MAX_MESSAGE_BYTES).decode(errors="replace").strip())
