"""Agents that are programs of their own: they run in the sandbox, and reach their model through the gateway."""

import asyncio
import re
from pathlib import Path
from typing import Any, Literal
from weakref import WeakKeyDictionary

from trialkit.agents import programs_known
from trialkit.agents.programs_known import HOME, Program
from trialkit.core.errors import OutsideError, UsageError, listing, suggestion
from trialkit.core.record import Record
from trialkit.core.text import clip_middle
from trialkit.models.allowance import Allowance, UsedUp
from trialkit.models.gateway import Gateway
from trialkit.models.providers import endpoint
from trialkit.models.surroundings import aliases
from trialkit.sandbox.session import Ran, Sandbox
from trialkit.tracing.spans import OpenSpan

_KNOWN = {"claude-code": programs_known.claude_code, "codex": programs_known.codex}
_COMMAND = "command:"
_INSTRUCTION = "/tmp/.trialkit-instruction"


class Stopped(Record):
    agent: str
    version: str
    reason: Literal["finished", "steps", "cost", "error"]
    exit_code: int | None = None
    """None if it was stopped at a limit."""
    output: str = ""


class ProgramAgent:
    def __init__(self, name: str, model: str, program: Program, steps: int | None, cost: float | None) -> None:
        self.name, self.script = name, program.script
        self.options: dict[str, Any] = {"gateway": True, "binds": program.binds}
        """What its sandbox needs."""
        self._model, self._program, self._limits = model, program, (steps, cost)
        self._allowances: WeakKeyDictionary[Sandbox, Allowance] = WeakKeyDictionary()
        """One for all the steps of an attempt."""

    async def work(self, instruction: str, sandbox: Sandbox) -> Stopped:
        """Run the program to its end or to a limit. Cancelling this kills it."""
        with OpenSpan(self.name, "agent", instruction, {"agent": self.name, "model": self._model}) as span:
            try:
                span.set(version=(version := await self._version(sandbox)))
                stopped = await self._run(instruction, sandbox, version)
            except asyncio.CancelledError:
                span.set(stop="time")
                raise
            span.set(stopped.output, stop=stopped.reason)
        return stopped

    async def _version(self, sandbox: Sandbox) -> str:
        if not (command := self._program.version_command):
            return self._program.version
        if sandbox.spec.backend == "folder":
            raise OutsideError("sandbox", f"{self.name} runs with no prompts, so it needs more than a plain folder")
        ran = await sandbox.run(command, 60, env={"AGENT": sandbox.path(HOME)})
        if not (ran and (number := re.search(r"\d+\.\d+\.\S+", ran.output))):
            raise OutsideError("sandbox", f"{self.name} cannot start here: {clip_middle(ran.output.strip(), 1000)}")
        return number[0]

    async def _run(self, instruction: str, sandbox: Sandbox, version: str) -> Stopped:
        allowance = self._allowances.setdefault(sandbox, Allowance(*self._limits))
        gateway, before = Gateway(self._model, sandbox, allowance), allowance.calls
        await sandbox.write(_INSTRUCTION, instruction)
        own = {"AGENT": sandbox.path(HOME), "MODEL": endpoint(self._model, aliases()).model}
        own["INSTRUCTION_FILE"] = sandbox.path(_INSTRUCTION)
        # No program starts if a variable is over 128 KB, so only a command that asks for this one gets it.
        asks = re.search(r"\$\{?INSTRUCTION\b", self._program.command)
        setup = 'exec <"$INSTRUCTION_FILE"; ' + 'INSTRUCTION=$(<"$INSTRUCTION_FILE"); ' * bool(asks)
        async with gateway as env:
            command = sandbox.run(setup + self._program.command, 0, env=self._program.env | own | env)
            ran = await _until_stopped(asyncio.create_task(command), gateway)
        if gateway.stopped.done() and isinstance(used_up := gateway.stopped.result(), UsedUp):
            return Stopped(self.name, version, used_up.limit)
        assert ran is not None
        if allowance.calls == before:  # A score of 0 would be put down to a model that was never heard.
            if gateway.failure:
                raise OutsideError("provider", gateway.failure)
            if not ran:
                said = clip_middle(ran.output.strip(), 2000)
                raise OutsideError("sandbox", f"{self.name} exited with {ran.exit_code} before any model call: {said}")
        return Stopped(self.name, version, "finished" if ran else "error", ran.exit_code, ran.output)


async def _until_stopped(command: asyncio.Task[Ran], gateway: Gateway) -> Ran | None:
    """A program that is refused may try again for ever, so it is killed."""
    refused: asyncio.Future[Any] = asyncio.shield(asyncio.wrap_future(gateway.stopped))
    try:
        await asyncio.wait([command, refused], return_when=asyncio.FIRST_COMPLETED)
    finally:
        command.cancel()
        await asyncio.wait([command])
    return None if command.cancelled() else command.result()


def is_program(name: str) -> bool:
    return name in _KNOWN or name.startswith(_COMMAND)


def program_agent(
    name: str,
    model: str,
    *,
    steps: int | None = None,
    cost: float | None = None,
    folder: Path | None = None,
    path: str | None = None,
) -> ProgramAgent:
    """`name` is `claude-code` or `codex`, found on `path`, or `command:LINE`, whose `./file` starts at `folder`.

    `steps` limits an attempt's model calls, and `cost` their dollars. What cannot work raises UsageError.
    """
    if not is_program(name):
        known = listing([*_KNOWN, f"{_COMMAND}LINE"])
        raise UsageError(f'there is no program "{name}": there are {known}.{suggestion(name, _KNOWN)}')
    place = endpoint(model, aliases())
    Allowance(steps, cost)
    if name in _KNOWN:
        program = _KNOWN[name](place, path)
    else:
        program = programs_known.any_command(name.removeprefix(_COMMAND), folder or Path.cwd())
    return ProgramAgent(name, model, program, steps, cost)
