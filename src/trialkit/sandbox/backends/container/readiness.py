"""Wait until a container that runs its image's ENTRYPOINT or HEALTHCHECK is ready for the agent."""

import asyncio
import shlex
from contextlib import suppress
from time import monotonic

import msgspec

from trialkit.errors import OutsideError
from trialkit.sandbox.backend import Instance
from trialkit.sandbox.output import OutputBuffer
from trialkit.sandbox.process import run_process
from trialkit.values.record import Record

_STARTED_FILE = "/dev/shm/.trialkit-started"
KEEP_ALIVE_COMMAND = ("sh", "-c", f"true >{_STARTED_FILE}; while :; do sleep 86400; done")
"""The container's command, which an ENTRYPOINT receives as its arguments. As process 1, this shell reaps orphans."""

MAX_ENTRYPOINT_SECONDS = 10
"""How long to wait for an ENTRYPOINT to run the container's command. Some never do, and serve in the foreground."""
SERVICE_START_SECONDS = 2
"""Harbor's own set-up takes about this long, and tasks rely on that time for the services that an ENTRYPOINT starts."""

_POLL_SECONDS = 0.1
_HEALTHCHECK_POLL_SECONDS = 0.5
_NANOSECONDS = 10**9


class _Healthcheck(Record, rename="pascal"):
    """A Dockerfile's HEALTHCHECK. The times are in nanoseconds, and 0 stands for the engine's default."""

    test: list[str] | None = None
    interval: int = 0
    timeout: int = 0
    start_period: int = 0
    retries: int = 0


class ContainerConfig(Record, rename="pascal"):
    """The part of a container's configuration that affects when it is ready."""

    entrypoint: list[str] | str | None = None
    healthcheck: _Healthcheck | None = None


async def inspect_container(engine: str, name: str) -> ContainerConfig:
    output = OutputBuffer(1_000_000)
    await run_process([engine, "container", "inspect", "--format", "config {{json .Config}}", name], output)
    for line in output.text().splitlines():  # The engine may print warnings too.
        if line.startswith("config "):
            return msgspec.json.decode(line.removeprefix("config "), type=ContainerConfig)
    raise OutsideError("sandbox", f"{engine} cannot inspect the container: {output.text().strip()}")


async def wait_until_ready(container: Instance, config: ContainerConfig) -> None:
    if config.entrypoint:
        deadline = monotonic() + MAX_ENTRYPOINT_SECONDS
        while monotonic() < deadline:
            if await container.execute(f"[ -e {_STARTED_FILE} ]", "/", {}, OutputBuffer(0)) == 0:
                await asyncio.sleep(SERVICE_START_SECONDS)
                break
            await asyncio.sleep(_POLL_SECONDS)
    if config.healthcheck:
        await _wait_until_healthy(container, config.healthcheck)


async def _wait_until_healthy(container: Instance, healthcheck: _Healthcheck) -> None:
    """Run the check here, because Podman runs it only on a host with systemd. It gets as long as Docker gives it."""
    kind, *arguments = healthcheck.test or ["NONE"]
    if kind == "NONE":
        return
    command = " ".join(arguments) if kind == "CMD-SHELL" else shlex.join(arguments)
    interval = healthcheck.interval / _NANOSECONDS or 30
    timeout = healthcheck.timeout / _NANOSECONDS or 30
    deadline = monotonic() + healthcheck.start_period / _NANOSECONDS + interval * (healthcheck.retries or 3)
    while True:
        output = OutputBuffer(2000)
        with suppress(TimeoutError):
            if await asyncio.wait_for(container.execute(command, container.workdir, {}, output), timeout) == 0:
                return
        if monotonic() > deadline:
            raise OutsideError("task", f"the container's healthcheck `{command}` failed. {output.text()}".strip())
        await asyncio.sleep(_HEALTHCHECK_POLL_SECONDS)
