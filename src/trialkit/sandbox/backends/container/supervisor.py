"""Start containers so that they are removed when trialkit ends, even if it is killed."""

import asyncio
import re
import shlex
import shutil
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from trialkit.errors import OutsideError
from trialkit.sandbox.output import OutputBuffer
from trialkit.sandbox.pipes import read_chunk

_MAX_STOP_SECONDS = 120
_EXIT_LINE = re.compile(r"\ntrialkit: exit (\d+)\n\Z")
# `read` returns when trialkit asks for the stop or ends, because that closes the script's input. If the start had not
# finished by then, it may still create a container, so the stop is repeated after it.
_SCRIPT = """
{{ {start}; printf '\\ntrialkit: exit %s\\n' $?; }} </dev/null 2>&1 &
exec >/dev/null 2>&1
read -r state
{stop}
[ "$state" = started ] || {{ wait; {stop}; }}
rm -rf {folder}
"""


class EngineCommands(NamedTuple):
    """The commands that start and remove a sandbox's containers."""

    start: list[str]
    stop: list[str]
    env: dict[str, str] | None = None
    """The environment of both. None is trialkit's own."""


class Supervisor:
    """A shell on the host that runs the start command, and later the stop command. It outlives a killed trialkit."""

    def __init__(self) -> None:
        self.folder = Path(tempfile.mkdtemp(prefix="trialkit-container-"))
        """A private folder for files that the commands need. It is deleted after the stop command."""
        self._process: subprocess.Popen[bytes] | None = None
        self._start_has_finished = False

    async def start(self, commands: EngineCommands) -> None:
        """Run the start command. Raise OutsideError with its output if it fails."""
        script = _SCRIPT.format(
            start=shlex.join(commands.start), stop=shlex.join(commands.stop), folder=shlex.quote(str(self.folder))
        )
        self._process = subprocess.Popen(
            ["/bin/sh", "-c", script],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            env=commands.env,
            cwd="/",
            start_new_session=True,
        )
        assert self._process.stdout
        output = OutputBuffer(4000)
        exit_line = None
        while exit_line is None:
            chunk = await read_chunk(self._process.stdout.fileno())
            if not chunk:
                break
            output.add(chunk)
            exit_line = _EXIT_LINE.search(output.text())
        self._start_has_finished = True
        if exit_line is None or exit_line[1] != "0":
            printed = _EXIT_LINE.sub("", output.text()).strip()
            raise OutsideError("sandbox", f"{commands.start[0]} did not start a container: {printed}")

    async def stop(self) -> None:
        """Remove the containers. This must be called even if `start` failed, or was never called."""
        await asyncio.to_thread(self._stop)

    def _stop(self) -> None:
        if self._process is None:
            shutil.rmtree(self.folder)
            return
        state = b"started\n" if self._start_has_finished else b"starting\n"
        # The shell finishes the job by itself if the engine is slower than this.
        with suppress(subprocess.TimeoutExpired):
            self._process.communicate(state, timeout=_MAX_STOP_SECONDS)
