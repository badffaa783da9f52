"""`tk.gateway`: opens and closes a local server through which another process makes model calls as part of a trial."""

import asyncio
import secrets
from collections.abc import Coroutine
from concurrent.futures import Future
from contextlib import nullcontext
from contextvars import copy_context
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from trialkit.errors import Halted, UsageError, WrongAnswer
from trialkit.models.caller import in_background
from trialkit.models.gateway.environment import build_client_variables, build_inherited_overrides
from trialkit.models.limits.agent_limits import AgentLimits, LimitReached
from trialkit.models.project_context import aliases
from trialkit.models.providers import resolve_endpoint
from trialkit.tracing.bridge import wait
from trialkit.tracing.state import CURRENT_STEP

if TYPE_CHECKING:
    from trialkit.models.gateway.server import GatewayServer

T = TypeVar("T")


class GatewaySandbox(Protocol):
    """What the gateway needs of a sandbox, which has no network and so is reached through a Unix socket."""

    def socket_paths(self) -> tuple[str, str]:
        """Return a new socket's path as the host sees it, and as the sandbox does."""

    async def forward(self, socket: str) -> int:
        """Forward a loopback port inside the sandbox to the socket, and return the port."""


class Gateway:
    """A context manager, sync or async, that runs one gateway. It gives the child process's environment variables."""

    def __init__(self, model: str | None, sandbox: GatewaySandbox | None, limits: AgentLimits) -> None:
        self._endpoint = None if model is None else resolve_endpoint(model, aliases())
        self._sandbox = sandbox
        self._limits = limits
        self._server: GatewayServer | None = None
        self.stopped: Future[LimitReached | Halted] = Future()
        """Done once every later call will be refused. Its result is the reason."""

    @property
    def failure(self) -> str:
        """Why the provider last failed a call, or "" if it has failed none."""
        return self._server.last_failure if self._server else ""

    async def __aenter__(self) -> dict[str, str]:
        if self._server:
            raise UsageError("this gateway has already been opened: call tk.gateway() for another")
        token = f"trialkit-{secrets.token_hex(24)}"
        host_socket, sandbox_socket = self._sandbox.socket_paths() if self._sandbox else ("", "")

        # aiohttp is slow to import, and that must not count against the trial's time limit.
        step = CURRENT_STEP.get()
        with step.paused() if step else nullcontext():
            from trialkit.models.gateway.server import GatewayServer

        self._server = GatewayServer(token, self._endpoint, self._limits, self.stopped, copy_context())
        try:
            port = await _run_on_server_loop(self._server.start(host_socket))
            if self._sandbox:
                sandbox_port = await self._sandbox.forward(sandbox_socket)
                return build_client_variables(sandbox_port, token)
        except BaseException:
            await self._close()
            raise
        return build_inherited_overrides(token) | build_client_variables(port, token)

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        await self._close()
        is_interrupted = error is not None and not isinstance(error, Exception)  # Cancelled, or Ctrl+C.
        if is_interrupted or not self.stopped.done():
            return
        reason = self.stopped.result()
        if isinstance(reason, Halted):
            raise Halted(str(reason)) from error
        if error:
            # The program failed after it ran out of steps or money. That is a failed trial, not an error.
            raise WrongAnswer(str(reason)) from error

    def __enter__(self) -> dict[str, str]:
        return wait(self.__aenter__())

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        wait(self.__aexit__(kind, error, traceback))

    async def _close(self) -> None:
        if self._server:
            await _run_on_server_loop(self._server.stop())


def gateway(
    model: str | None = None,
    *,
    sandbox: GatewaySandbox | None = None,
    max_steps: int | None = None,
    max_cost: float | None = None,
    max_tokens: int | None = None,
) -> Gateway:
    """Let another process call models as this trial, for the length of a `with` or `async with` block.

    The block gets the environment variables to start the process with: base URLs on loopback, or inside `sandbox`, and
    a token in place of each key. With `model`, every call goes to that model. `max_steps` limits the number of calls,
    `max_cost` their dollars, and `max_tokens` their input and output tokens together.
    """
    if not isinstance(model, str | None):
        raise UsageError(f'a gateway\'s model is a name such as "openai/gpt-5-mini", not {model!r}')
    return Gateway(model, sandbox, AgentLimits(max_steps, max_cost, max_tokens))


async def _run_on_server_loop(coroutine: Coroutine[Any, Any, T]) -> T:
    """The coroutine finishes even if the trial is cancelled, so that a server is never left half started or stopped."""
    return await asyncio.shield(asyncio.wrap_future(in_background(coroutine)))
