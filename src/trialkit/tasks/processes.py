"""Find the processes that an agent left running in its sandbox."""

import asyncio
import re
from typing import NamedTuple

from trialkit.sandbox.output import OutputBuffer
from trialkit.sandbox.sandbox import Sandbox
from trialkit.sandbox.spec import GATEWAY_SOCKET_DIR

# Prints its own id, and then a line for each process: its id, its parent's id and its command line.
# In the file `stat`, the state and the parent's id follow the process's name, which is in brackets.
_LIST_PROCESSES = r"""
echo $$
for folder in /proc/[0-9]*; do
  stat=
  while read -r line; do stat="$stat $line"; done <"$folder/stat"
  [ -n "$stat" ] || continue
  set -- ${stat##*) }
  printf '%s %s ' "${folder#/proc/}" "$2"
  tr '\0\n' '  ' <"$folder/cmdline"
  echo
done 2>/dev/null
"""
_PROCESS_LINE = re.compile(r"^(\d+) (\d+) (.*)$", re.MULTILINE)
_TIMEOUT_SECONDS = 60
_MAX_OUTPUT_BYTES = 2_000_000

_INIT_ID = "1"
"""The sandbox's first process. It becomes the parent of whatever an ended command left running."""
_OUTPUT_READER = "cat"
"""The backends run this to discard what background processes print."""


class _Process(NamedTuple):
    id: str
    parent_id: str
    command: str


class ProcessWatcher:
    """Compares the processes in a sandbox with those that ran before the agent started."""

    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox
        self._initial: list[_Process] | None = None

    async def start(self) -> None:
        """Call this just before the agent starts."""
        self._initial = await _list_processes(self._sandbox)

    async def list_new_commands(self) -> list[str] | None:
        """Return the command lines of the processes that the agent left running. None if that is not known."""
        if self._initial is None:
            return None
        current = await _list_processes(self._sandbox)
        if current is None:
            return None

        initial_ids = {process.id for process in self._initial}
        initial_commands = {process.command for process in self._initial}
        service_ids = initial_ids - {_INIT_ID}
        commands = set()
        for process in current:
            # One of the task's own services may replace its workers at any time.
            is_new_worker = process.parent_id in service_ids and process.command in initial_commands
            if process.id not in initial_ids and not is_new_worker:
                commands.add(process.command)
        return sorted(commands)


async def _list_processes(sandbox: Sandbox) -> list[_Process] | None:
    """Return the running processes, without trialkit's own. None if they could not all be listed."""
    output = OutputBuffer(_MAX_OUTPUT_BYTES)
    try:
        with sandbox.as_user("0"):
            exit_code = await asyncio.wait_for(sandbox.run_untraced(_LIST_PROCESSES, output), _TIMEOUT_SECONDS)
    except TimeoutError:
        return None
    if exit_code != 0 or output.dropped_bytes:
        return None

    lister_id, _, listing = output.text().partition("\n")
    processes = {}
    for process_id, parent_id, command in _PROCESS_LINE.findall(listing):
        if command.strip():  # A process that has ended has no command line.
            processes[process_id] = _Process(process_id, parent_id, command.strip())
    if lister_id not in processes:  # The image lacks `tr`, for example.
        return None
    return _without_own_processes(processes, processes[lister_id])


def _without_own_processes(processes: dict[str, _Process], lister: _Process) -> list[_Process]:
    """Leave out the command that made the list, the backend's shells, and the relays that lead to the host."""
    lister_lineage = _list_lineage(processes, lister)
    own_commands = {_OUTPUT_READER, *(process.command for process in lister_lineage)}
    own_ancestors = {process for process in lister_lineage if process.id != _INIT_ID}

    others = []
    for process in processes.values():
        if process.command in own_commands or f"{GATEWAY_SOCKET_DIR}/" in process.command:
            continue
        if own_ancestors.isdisjoint(_list_lineage(processes, process)):
            others.append(process)
    return others


def _list_lineage(processes: dict[str, _Process], process: _Process) -> list[_Process]:
    """Return the process, its parent, that one's parent, and so on."""
    lineage = [process]
    # The list is not made in one instant, so reused ids could form a cycle.
    while (parent := processes.get(lineage[-1].parent_id)) and parent not in lineage:
        lineage.append(parent)
    return lineage
