"""List the processes in a sandbox. Two such lists show what an agent left running."""

import asyncio
from contextlib import suppress

from trialkit.sandbox.output import OutputBuffer
from trialkit.sandbox.sandbox import Sandbox

_LIST_PROCESSES = r"""for file in /proc/[0-9]*/cmdline; do tr '\0\n' '  ' <"$file"; echo; done 2>/dev/null; true"""
_TIMEOUT_SECONDS = 60
_MAX_OUTPUT_BYTES = 2_000_000


async def list_processes(sandbox: Sandbox) -> set[str]:
    """Return the command lines of the running processes, without the relays that join the sandbox to the host."""
    output = OutputBuffer(_MAX_OUTPUT_BYTES)
    with sandbox.as_user("0"), suppress(TimeoutError):
        await asyncio.wait_for(sandbox.run_untraced(_LIST_PROCESSES, output), _TIMEOUT_SECONDS)
    lines = {line.strip() for line in output.text().splitlines()}
    return {line for line in lines if line and "/.trialkit/" not in line}
