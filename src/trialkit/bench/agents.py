"""Every kind of agent that a benchmark can run, behind one face."""

import asyncio
from pathlib import Path
from typing import Any

from trialkit.agents.programs import create_program_agent
from trialkit.agents.shell import ShellAgent, ShellLimits
from trialkit.bench.spec import WITHOUT_MODEL
from trialkit.errors import OutsideError
from trialkit.models.client import Model
from trialkit.models.provider_errors import RequestError
from trialkit.sandbox.sandbox import Sandbox
from trialkit.tasks.task import Task
from trialkit.tasks.time_limit import agent_clock
from trialkit.tasks.validation import Oracle
from trialkit.tracing.spans import OpenSpan
from trialkit.tracing.state import current_step
from trialkit.values.text import truncate_middle

_PROGRAM_STOPS = {"finished": "submitted", "steps": "step limit", "cost": "cost limit"}


class Contestant:
    """An agent for one attempt. Its limits on steps and cost hold for all of a task's steps together."""

    def __init__(
        self, task: Task, agent: str, model: str | None, effort: str | None, limits: ShellLimits, folder: Path
    ) -> None:
        self.summary = ""
        self.finished = False
        """Its last step ended, or ran out of time, with no error raised."""
        self.seconds: float | None = None
        self.shell = ShellAgent(Model(model or "", {"reasoning_effort": effort}), limits) if agent == "shell" else None
        self.oracle = Oracle(task) if agent == "oracle" else None
        self._program = None
        if agent not in ("shell", *WITHOUT_MODEL):
            self._program = create_program_agent(
                agent, model or "", steps=limits.steps, cost=limits.cost, folder=folder
            )
        self.needs: dict[str, Any] = self._program.options if self._program else {}
        self._stops: list[str] = []

    @property
    def stop(self) -> str:
        """Why it ended: the last reason other than having submitted."""
        early = [stop for stop in self._stops or ["error"] if stop != "submitted"]
        return early[-1] if early else "submitted"

    async def work(self, instruction: str, sandbox: Sandbox) -> None:
        stop, began, self.finished = "error", agent_clock(), False
        try:
            stop, self.finished = await self._work(instruction, sandbox), True
        except asyncio.CancelledError:
            stop, self.finished = "time limit", True
            raise
        except RequestError:
            stop = "request error"
            raise
        except OutsideError as error:
            stop = "provider error" if error.source == "provider" else stop
            raise
        finally:
            self._stops.append(stop)
            self.seconds = (self.seconds or 0) + agent_clock() - began

    async def _work(self, instruction: str, sandbox: Sandbox) -> str:
        if self._program:
            stopped = await self._program.work(instruction, sandbox)
            self.summary = truncate_middle(stopped.output, 4000)
            failed_by_provider = (step := current_step()) and step.fault and step.fault.source == "provider"
            return _PROGRAM_STOPS.get(stopped.reason, "provider error" if failed_by_provider else "error")
        if self.oracle:
            await self.oracle(instruction, sandbox)
        if not (shell := self.shell):
            return "submitted"
        shell.messages = []  # As in Harbor, each step of a task is a new conversation.
        with OpenSpan("shell", "agent", attributes={"agent": "shell", "model": shell.model.name}) as span:
            span.set(limits=shell.limits)
            stop = await shell.work(instruction, sandbox)
            span.set(stop=stop)
        self.summary = shell.summary
        return stop
