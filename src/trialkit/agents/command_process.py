"""Run an agent's command to its end, and collect its output in bounded memory."""

import asyncio
import tempfile

from trialkit.errors import UsageError
from trialkit.sandbox.output import OutputBuffer
from trialkit.system.processes import OWN_PROCESS_GROUP, kill_process_tree

_STDOUT_FD = 1
_LAST_OUTPUT_SECONDS = 0.5


class _OutputCollector(asyncio.SubprocessProtocol):
    """Tells a process's exit from the end of its output, which a background process may delay for ever."""

    def __init__(self, stdout: OutputBuffer, stderr: OutputBuffer) -> None:
        self._stdout = stdout
        self._stderr = stderr
        self.exited = asyncio.Event()
        self.output_ended: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        output = self._stdout if fd == _STDOUT_FD else self._stderr
        output.add(data)

    def process_exited(self) -> None:
        self.exited.set()

    def connection_lost(self, error: Exception | None) -> None:
        self.output_ended.set_result(None)


async def run_command(argv: list[str], input_bytes: bytes, stdout: OutputBuffer, stderr: OutputBuffer) -> int | None:
    """Run a command and return its exit code. Any process that it leaves behind is killed."""
    loop = asyncio.get_running_loop()
    # The input is a file, because writing to a pipe would block if the program never reads it.
    with tempfile.TemporaryFile() as stdin:
        stdin.write(input_bytes)
        stdin.seek(0)
        try:
            process, collector = await loop.subprocess_exec(
                lambda: _OutputCollector(stdout, stderr), *argv, stdin=stdin, **OWN_PROCESS_GROUP
            )
        except OSError as error:
            raise UsageError(
                f'the agent\'s command "{argv[0]}" cannot be run: {error.strerror}. '
                "A URL starts with http:// or https://, and a model is given as tk.model(name)"
            ) from None

    try:
        await collector.exited.wait()
    finally:
        kill_process_tree(process.get_pid())
        try:
            await collector.exited.wait()
            # The pipes may still hold output. They stay open only if a process has escaped the kill.
            await asyncio.wait([collector.output_ended], timeout=_LAST_OUTPUT_SECONDS)
        finally:
            process.close()
    return process.get_returncode()
