"""Run the healthchecks of Compose services on Podman, which schedules them itself only on a host with systemd."""

import asyncio
import re
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

from trialkit.sandbox.output import OutputBuffer
from trialkit.sandbox.process import run_process

_DEFAULT_INTERVAL_SECONDS = 30
_MIN_INTERVAL_SECONDS = 0.5
_DURATION_PART = re.compile(r"([\d.]+)(h|ms|m|s)")
_SECONDS_PER_UNIT = {"h": 3600, "m": 60, "s": 1, "ms": 0.001}


@asynccontextmanager
async def running_healthchecks(engine: str, project: str, services: Mapping[str, Any]) -> AsyncIterator[None]:
    """During the block, run the healthcheck of each service that another waits for, unless the engine does that."""
    tasks = []
    if engine == "podman" and not Path("/run/systemd/system").is_dir():
        for name in _list_awaited_services(services):
            container = services[name].get("container_name") or f"{project}-{name}-1"
            tasks.append(asyncio.create_task(_check_until_healthy(container, _read_interval(services[name]))))
    try:
        yield
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


def _list_awaited_services(services: Mapping[str, Any]) -> set[str]:
    """`services` is the output of `compose config`, in which `depends_on` is always a mapping."""
    names = set()
    for service in services.values():
        for name, dependency in service.get("depends_on", {}).items():
            if dependency.get("condition") == "service_healthy" and name in services:
                names.add(name)
    return names


def _read_interval(service: Mapping[str, Any]) -> float:
    """Each failure uses up one of the service's retries, so checks must not be more frequent than it asks."""
    parts = _DURATION_PART.findall(service.get("healthcheck", {}).get("interval", ""))
    if not parts:
        return _DEFAULT_INTERVAL_SECONDS
    seconds = sum(float(number) * _SECONDS_PER_UNIT[unit] for number, unit in parts)
    return max(seconds, _MIN_INTERVAL_SECONDS)


async def _check_until_healthy(container: str, interval: float) -> None:
    while True:
        await asyncio.sleep(interval)
        if await run_process(["podman", "healthcheck", "run", container], OutputBuffer(0)) == 0:
            return
