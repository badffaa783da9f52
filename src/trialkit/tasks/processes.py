"""List the processes in a sandbox. Two such lists show what an agent left running."""

from trialkit.sandbox.sandbox import Sandbox

_LIST_PROCESSES = r"""for file in /proc/[0-9]*/cmdline; do tr '\0\n' '  ' <"$file"; echo; done 2>/dev/null; true"""
_TIMEOUT_SECONDS = 300
_MAX_OUTPUT_BYTES = 2_000_000


async def list_processes(sandbox: Sandbox) -> set[str]:
    """Return the command lines of the running processes, without the relays that join the sandbox to the host."""
    with sandbox.as_user("0"):
        result = await sandbox.run(_LIST_PROCESSES, _TIMEOUT_SECONDS, cwd="/", max_output=_MAX_OUTPUT_BYTES)
    lines = {line.strip() for line in result.output.splitlines()}
    return {line for line in lines if line and "/.trialkit/" not in line}
