"""`tk.gateway`: the way into the pipeline for a program in another process."""

import asyncio
import os
import secrets
from concurrent.futures import Future
from contextlib import nullcontext
from contextvars import copy_context
from typing import TYPE_CHECKING, Protocol

from trialkit.errors import Halted, UsageError, WrongAnswer
from trialkit.models.caller import in_background
from trialkit.models.limits.agent_limits import Allowance, UsedUp
from trialkit.models.project_context import aliases
from trialkit.models.providers import PROVIDERS, resolve_endpoint
from trialkit.tracing.bridge import wait
from trialkit.tracing.state import CURRENT_STEP

if TYPE_CHECKING:
    from trialkit.models.gateway.server import Server


class Enclosure(Protocol):
    """What the gateway needs of a sandbox."""

    def socket_paths(self) -> tuple[str, str]: ...
    async def forward(self, socket: str) -> int: ...


class Gateway:
    def __init__(self, model: str | None, sandbox: Enclosure | None, allowance: Allowance) -> None:
        self._place = None if model is None else resolve_endpoint(model, aliases())
        self._sandbox = sandbox
        self._allowance = allowance
        self._server: Server | None = None
        self.stopped: Future[UsedUp | Halted] = Future()
        """Done once every later call will be refused, with the reason."""

    @property
    def failure(self) -> str:
        return self._server.failure if self._server else ""

    async def __aenter__(self) -> dict[str, str]:
        if self._server:
            raise UsageError("this gateway has already been opened: call tk.gateway() for another")
        step, token = CURRENT_STEP.get(), f"trialkit-{secrets.token_hex(24)}"
        outside, inside = self._sandbox.socket_paths() if self._sandbox else ("", "")
        with step.paused() if step else nullcontext():
            from trialkit.models.gateway.server import Server  # aiohttp is slow to import.

        self._server = Server(token, self._place, self._allowance, self.stopped, copy_context())
        try:
            port = await asyncio.shield(asyncio.wrap_future(in_background(self._server.start(outside))))
            if self._sandbox:
                return _variables(await self._sandbox.forward(inside), token)
        except BaseException:
            await self._close()
            raise
        return _over_the_hosts(token) | _variables(port, token)

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        await self._close()
        if not self.stopped.done() or not isinstance(error, Exception | None):
            return
        if isinstance(reason := self.stopped.result(), Halted):
            raise Halted(str(reason)) from error
        if error:
            raise WrongAnswer(str(reason)) from error

    def __enter__(self) -> dict[str, str]:
        return wait(self.__aenter__())

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        wait(self.__aexit__(kind, error, traceback))

    async def _close(self) -> None:
        if self._server:
            await asyncio.shield(asyncio.wrap_future(in_background(self._server.stop())))


def gateway(
    model: str | None = None,
    *,
    sandbox: Enclosure | None = None,
    max_steps: int | None = None,
    max_cost: float | None = None,
) -> Gateway:
    """Let another process call models as this trial, for the length of a `with` or `async with` block.

    The block gets the environment variables to start the process with: base URLs on loopback, or inside `sandbox`, and
    a token in place of each key. With `model`, every call goes to that model. `max_steps` limits the number of calls,
    and `max_cost` their dollars.
    """
    if not isinstance(model, str | None):
        raise UsageError(f'a gateway\'s model is a name such as "openai/gpt-5-mini", not {model!r}')
    return Gateway(model, sandbox, Allowance(max_steps, max_cost))


def _variables(port: int, token: str) -> dict[str, str]:
    url = f"http://127.0.0.1:{port}"
    urls = {"OPENAI_BASE_URL": f"{url}/v1", "OPENAI_API_BASE": f"{url}/v1", "ANTHROPIC_BASE_URL": url}
    return urls | {"OPENAI_API_KEY": token, "ANTHROPIC_API_KEY": token}


def _over_the_hosts(token: str) -> dict[str, str]:
    """A child on the host inherits its variables: no real key may be left among them, nor a proxy for loopback."""
    keys = {name for provider in PROVIDERS.values() for name in provider.key_envs} | {"ANTHROPIC_AUTH_TOKEN"}
    keys |= {alias.key_env for alias in aliases().values() if alias.key_env}
    covered = dict.fromkeys(sorted(keys & os.environ.keys()), token)
    direct = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
    if direct != "*" and any(name.lower() in ("http_proxy", "all_proxy") for name in os.environ):
        covered |= dict.fromkeys(("no_proxy", "NO_PROXY"), ",".join(filter(None, [direct, "127.0.0.1"])))
    return covered
