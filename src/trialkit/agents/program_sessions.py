"""Conversations with Claude Code or Codex. Each turn runs the program again in the trial's sandbox."""

import asyncio
import os
import shutil
import tempfile
import threading
from functools import cache
from itertools import count
from pathlib import Path
from weakref import WeakKeyDictionary

from msgspec.structs import replace

from trialkit.agents.program_setup import AGENT_DIR, CHOOSE_AGENT_HOME, Program, TaskTools
from trialkit.agents.programs import KNOWN_PROGRAMS, ProgramAgent
from trialkit.errors import UsageError
from trialkit.models.project_context import aliases
from trialkit.models.providers import resolve_endpoint
from trialkit.sandbox.sandbox import Sandbox
from trialkit.sandbox.scratch import scratch_dir
from trialkit.sandbox.spec import GATEWAY_SOCKET_DIR
from trialkit.tracing.state import current_step
from trialkit.values.text import truncate_middle

_MAX_ERROR_CHARACTERS = 2000

_copy_lock = threading.Lock()
# Conversations are numbered, since a random name could reach a prompt and make every cached call a miss.
_conversation_numbers: "WeakKeyDictionary[Sandbox, count[int]]" = WeakKeyDictionary()


class ProgramSession:
    """One conversation. The program keeps its history in a folder of the sandbox that is outside the workspace."""

    def __init__(self, name: str, model: str | None, program: Program, sandbox: Sandbox, number: int) -> None:
        self.version = ""
        self._name = name
        self._sandbox = sandbox
        self._reply_file = f"/tmp/.trialkit-reply-{number}"
        self._has_begun = False

        def create_agent(command: str) -> ProgramAgent:
            prepare = f'{CHOOSE_AGENT_HOME}; SESSION="$agent_home"/.trialkit-session-{number} && mkdir -p "$SESSION"'
            turn = replace(
                program,
                command=f"{prepare} && {command} >{self._reply_file}",
                instruction_file=f"/tmp/.trialkit-message-{number}",
            )
            return ProgramAgent(name, model, turn, max_steps=None, max_cost=None)

        self._first_turn = create_agent(program.first_turn_command)
        self._next_turn = create_agent(program.next_turn_command)

    async def send(self, message: str) -> str:
        agent = self._next_turn if self._has_begun else self._first_turn
        self._has_begun = True
        result = await agent.work(message, self._sandbox)
        self.version = result.version
        reply = (await self._sandbox.read(self._reply_file)).strip()
        if result.reason != "finished":
            output = truncate_middle(f"{result.output}\n{reply}".strip(), _MAX_ERROR_CHARACTERS)
            raise RuntimeError(f"{self._name} exited with {result.exit_code}: {output}")
        return reply


async def open_program_session(name: str, model: str | None) -> ProgramSession:
    """Make the host's copy of a program available in the running trial's sandbox, and begin a conversation."""
    step = current_step()
    if step is None or step.trial_state.get_sandbox is None:
        raise UsageError(f"{name} runs in an eval's sandbox: use it inside @tk.eval(sandbox=True)")
    sandbox: Sandbox = await step.trial_state.get_sandbox()
    if not sandbox.spec.capabilities.isolated:
        raise UsageError(f"{name} runs without permission prompts, so it needs more than a plain folder")
    mounted_folder = sandbox.spec.options.binds.get(GATEWAY_SOCKET_DIR)
    if mounted_folder is None:
        raise UsageError(f'in a container, {name} needs the gateway: give the eval sandbox={{"gateway": True}}')

    endpoint = resolve_endpoint(model, aliases()) if model else None
    program = KNOWN_PROGRAMS[name](endpoint, None, TaskTools())
    with step.paused():
        await asyncio.to_thread(_install, program, Path(mounted_folder, name))
    program = replace(program, folder=f"{GATEWAY_SOCKET_DIR}/{name}")
    number = next(_conversation_numbers.setdefault(sandbox, count(1)))
    return ProgramSession(name, model, program, sandbox, number)


def _install(program: Program, destination: Path) -> None:
    """Put a program in a host folder that the sandbox has mounted read-only, since it is too late for a new mount."""
    with _copy_lock:
        if not destination.exists():
            shutil.copytree(_copy_to_scratch(tuple(program.binds.items())), destination, copy_function=os.link)


@cache
def _copy_to_scratch(binds: tuple[tuple[str, str], ...]) -> Path:
    """Copy a program once for each process. Sandboxes then get hard links, which cannot cross file systems."""
    folder = Path(tempfile.mkdtemp(dir=scratch_dir()), "program")
    for sandbox_path, host_path in binds:
        target = folder / Path(sandbox_path).relative_to(AGENT_DIR)
        if Path(host_path).is_dir():
            shutil.copytree(host_path, target)
        else:
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(host_path, target)
    for entry in [folder, *folder.rglob("*")]:
        entry.chmod(0o755)  # The sandbox's user may be anybody.
    return folder
