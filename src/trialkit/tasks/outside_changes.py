"""Find what an agent changed outside its workspace. A shared verifier sees that, and a kept workspace lacks it."""

import posixpath
import re
from pathlib import PurePosixPath

from trialkit.sandbox.sandbox import Sandbox
from trialkit.tasks.plan import TaskPlan
from trialkit.tasks.processes import ProcessWatcher

_MARKER = "/logs/.agent-started"
_TIMEOUT_SECONDS = 300
_MAX_OUTPUT_BYTES = 2_000_000
# On bubblewrap, /usr is a file system of its own. Unless it is an overlay, it cannot have changed.
_LIST_CHANGED_PATHS = rf"""
[ -e {_MARKER} ] && find / -maxdepth 0 >/dev/null || exit 1
find / -xdev \( -path /usr -o -path /proc -o -path /sys -o -path /dev \) -prune -o -cnewer {_MARKER} -print 2>/dev/null
[ -w /usr ] && find /usr -xdev -cnewer {_MARKER} 2>/dev/null
true
"""
# Caches, trialkit's own files, and the files in which agent programs keep their sessions.
_IRRELEVANT_PATH = re.compile(
    r"/(solution|\.trialkit|logs/agent|logs/verifier)(/|$)|.*/__pycache__(/|$)"
    r"|(/root|/home/[^/]+)/\.(cache|claude|claude\.json[^/]*|codex|config/mini-swe-agent|npm)(/|$)"
)


class OutsideChanges:
    """Watches one sandbox while the agent works."""

    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox
        self._processes = ProcessWatcher(sandbox)

    async def start(self) -> None:
        # A file system's clock is coarse. The pause keeps the agent's first change out of the marker's tick.
        await self._run(f"touch {_MARKER} && sleep 0.05")
        await self._processes.start()

    async def list_new_processes(self) -> list[str] | None:
        """Return the command lines of the processes that the agent left running. None if that is not known."""
        return await self._processes.list_new_commands()

    async def list_changed_paths(self) -> list[str] | None:
        """Return the changed files, and the folders from which something was deleted. None if that is not known."""
        paths = await self._run(_LIST_CHANGED_PATHS)
        if paths is None:
            return None
        parents = {posixpath.dirname(path) for path in paths if path != "/"}
        return [path for path in paths if path not in parents and not _IRRELEVANT_PATH.match(path)]

    async def _run(self, command: str) -> list[str] | None:
        with self._sandbox.as_user("0"):
            result = await self._sandbox.run(command, _TIMEOUT_SECONDS, cwd="/", max_output=_MAX_OUTPUT_BYTES)
        if result.exit_code != 0 or result.truncated:
            return None
        return result.output.splitlines()


def is_temporary(path: str) -> bool:
    return any(PurePosixPath(path).is_relative_to(folder) for folder in ("/tmp", "/var/tmp"))


def has_services(plan: TaskPlan) -> bool:
    """Whether the task starts a service, whose state the agent can change without touching a file."""
    environment = plan.task.environment
    if environment.compose_file or environment.mcp_servers or any(step.healthchecks for step in plan.task.steps):
        return True
    if environment.dockerfile is None:
        return False
    return re.search(rb"(?im)^\s*ENTRYPOINT\b", environment.dockerfile.read_bytes()) is not None
