"""One interface for every kind of agent that a benchmark can run: the shell agent, programs, `oracle` and `nop`."""

import asyncio
from typing import Any

from trialkit.agents.lost_servers import find_lost_server
from trialkit.agents.programs import KNOWN_PROGRAMS, ProgramAgent
from trialkit.agents.shell import ShellAgent, ShellLimits
from trialkit.bench.programs import ProgramFactory
from trialkit.bench.shell_agents import create_shell_agent, is_shell_agent, shell_sandbox_options
from trialkit.bench.spec import AGENTS_WITHOUT_MODEL
from trialkit.errors import OutsideError
from trialkit.models.provider_errors import RequestError, is_refusal
from trialkit.records.spans import Span
from trialkit.sandbox.sandbox import Sandbox
from trialkit.tasks.task import Task
from trialkit.tasks.time_limit import agent_clock
from trialkit.tasks.validation import Oracle
from trialkit.tracing.spans import OpenSpan
from trialkit.tracing.state import current_step
from trialkit.values.text import truncate_middle

_PROGRAM_STOP_REASONS = {"steps": "step limit", "cost": "cost limit", "tokens": "token limit"}
_MAX_SUMMARY_CHARACTERS = 4000


class BenchmarkAgent:
    """The agent of one attempt. Its limits on model calls, tokens and cost cover all of a task's steps together."""

    def __init__(
        self,
        task: Task,
        agent: str,
        *,
        model: str | None,
        effort: str | None,
        limits: ShellLimits,
        programs: ProgramFactory,
    ) -> None:
        self.summary = ""
        """The agent's own account of its work."""
        self.finished = False
        """Whether its last step ended, or ran out of time, without raising an error."""
        self.seconds: float | None = None
        """The time that it has worked. None until it has started."""
        self._stop_reasons: list[str] = []
        self._task = task
        self._lost_server: str | None = None

        # At most one of these three is set. With none, this is the `nop` agent, which does nothing.
        self.shell = None
        self.oracle = None
        self._program = None
        if is_shell_agent(agent):
            self.shell = create_shell_agent(agent, task, model or "", effort, limits)
        elif agent == "oracle":
            self.oracle = Oracle(task)
        elif agent not in AGENTS_WITHOUT_MODEL:
            self._program = programs.create(agent, model or "", task, limits)

    @property
    def sandbox_options(self) -> dict[str, Any]:
        """What the agent needs of its sandbox."""
        if self.shell:
            return shell_sandbox_options(self._task)
        return self._program.options if self._program else {}

    @property
    def digest(self) -> str:
        """The digest of the files of a user's own agent. It is empty for any other agent."""
        return self._program.digest if self._program else ""

    def raise_if_program_was_late(self) -> None:
        """Raise OutsideError if a known program used up the time limit before it called its model."""
        if self._program is None or self._program.name not in KNOWN_PROGRAMS:
            return
        if self.stop_reason == "time limit" and _find_last_model_call() is None:
            problem = f"{self._program.name} was still starting when its time ran out, and had not called its model"
            raise OutsideError("sandbox", f"{problem}: raise --timeout, or lower --concurrency")

    def raise_if_server_was_lost(self) -> None:
        """Raise OutsideError if a program lost one of the task's MCP servers. Call this if its work did not pass."""
        if self._lost_server:
            problem = f'the task\'s MCP server "{self._lost_server}" stopped while the agent was working'
            raise OutsideError("task", f"{problem}, so the low reward may not be the agent's fault")

    @property
    def stop_reason(self) -> str:
        """Why the attempt ended. It is "submitted" only if every step ended that way."""
        if not self._stop_reasons:
            return "error"
        for reason in reversed(self._stop_reasons):
            if reason != "submitted":
                return reason
        return "submitted"

    async def work(self, instruction: str, sandbox: Sandbox) -> None:
        """Work on one step of the task, and record how long that took and why it ended."""
        reason = "error"
        started = agent_clock()
        self.finished = False
        try:
            reason = await self._run_agent(instruction, sandbox)
            self.finished = True
        except asyncio.CancelledError:
            reason = "time limit"
            self.finished = True
            raise
        except RequestError:
            reason = "request error"
            raise
        except OutsideError as error:
            if error.source == "provider":
                reason = "provider error"
            raise
        finally:
            self._stop_reasons.append(reason)
            self.seconds = (self.seconds or 0) + agent_clock() - started

    async def _run_agent(self, instruction: str, sandbox: Sandbox) -> str:
        """Return the reason for which the agent stopped."""
        if self._program:
            return await self._run_program(self._program, instruction, sandbox)
        if self.shell:
            return await self._run_shell_agent(self.shell, instruction, sandbox)
        if self.oracle:
            await self.oracle(instruction, sandbox)
        return "submitted"

    async def _run_program(self, program: ProgramAgent, instruction: str, sandbox: Sandbox) -> str:
        try:
            result = await program.work(instruction, sandbox)
        except asyncio.CancelledError:
            await self._look_for_lost_server(program, sandbox)  # The program may have spent its time waiting for it.
            raise
        self.summary = truncate_middle(result.output, _MAX_SUMMARY_CHARACTERS)
        await self._look_for_lost_server(program, sandbox)
        return _explain_program_stop(result.reason)

    async def _look_for_lost_server(self, program: ProgramAgent, sandbox: Sandbox) -> None:
        if self._lost_server is None:
            self._lost_server = await find_lost_server(sandbox, program.servers, _list_model_calls())

    async def _run_shell_agent(self, shell: ShellAgent, instruction: str, sandbox: Sandbox) -> str:
        shell.messages = []  # As in Harbor, each step of a task is a new conversation.
        with OpenSpan("shell", "agent", attributes={"agent": "shell", "model": shell.model.name}) as span:
            span.set(limits=shell.limits)
            reason = await shell.work(instruction, sandbox)
            span.set(stop=reason)
        self.summary = shell.summary
        return reason


def _explain_program_stop(program_reason: str) -> str:
    """Return the stop reason of an agent program. Its exit code does not tell why it ended, but its last call may."""
    if program_reason in _PROGRAM_STOP_REASONS:
        return _PROGRAM_STOP_REASONS[program_reason]
    last_call = _find_last_model_call()
    last_error = (last_call and last_call.error) or ""
    was_filtered = last_call and last_call.call and last_call.call.finish_reason == "content_filter"
    if was_filtered or is_refusal(last_error):
        return "refusal"
    if program_reason == "finished":
        return "submitted"
    if _provider_has_failed():
        return "provider error"
    return "request error" if "HTTP 4" in last_error else "error"


def _list_model_calls() -> list[Span]:
    step = current_step()
    if step is None:
        return []
    return [span for span in step.trial_state.spans.values() if span.call]


def _find_last_model_call() -> Span | None:
    calls = _list_model_calls()
    return calls[-1] if calls else None


def _provider_has_failed() -> bool:
    step = current_step()
    if step is None or step.external_failure is None:
        return False
    return step.external_failure.source == "provider"
