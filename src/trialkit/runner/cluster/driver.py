"""The main module of the process that talks to Ray. Frames come and go on its standard input and output."""

import asyncio
import os
import socket
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from time import monotonic
from typing import IO, Any
from urllib.parse import urlsplit

import ray
from ray._private.services import get_ray_address_from_environment
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from trialkit.core.errors import UsageError
from trialkit.core.version import VERSION
from trialkit.runner.cluster import frames
from trialkit.runner.cluster.frames import Frame
from trialkit.runner.mailbox import Mailbox

SILENCE = 30.0  # Seconds after which a node is given up. It has four times as long for its first answer.
NO_NODE = 20.0  # Seconds for which a run waits for a node, when it has lost them all.
_TOUCH_EVERY = 0.2
_MISSES = 3


class Trialkit:
    """The actor. Being in `__main__`, it travels as code, and so can speak for a node that lacks trialkit."""

    async def open(self, version: str) -> str:
        """Says why it cannot, if it cannot."""
        try:
            from trialkit.core.version import VERSION as theirs

            if theirs != version:
                return f"has trialkit {theirs}, in {sys.executable}"
            from trialkit.runner.cluster.node import Node
        except ImportError as error:
            return f"cannot import trialkit in {sys.executable} ({error})"
        self._node = Node()
        return ""

    async def tell(self, frames: list[Any]) -> None:
        self._node.tell(frames)

    async def hear(self) -> list[Any]:
        return await self._node.hear()

    async def close(self) -> None:
        await self._node.close()


class Line:
    """To one node. With one call in flight each way, frames keep their order, and gather while they wait."""

    def __init__(self, node: dict[str, Any], say: Callable[[list[Frame]], None]) -> None:
        self.workers: set[int] = set()
        self.parcels: set[int] = set()
        self._name = f"the node {node['NodeManagerAddress']}"
        self._say = say
        self._unsent: list[Frame] = []
        self._news = asyncio.Event()
        place = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
        self.actor: Any = ray.remote(Trialkit).options(num_cpus=0, scheduling_strategy=place).remote()
        self.kept = asyncio.create_task(self._keep())

    def tell(self, frame: Frame) -> None:
        self._unsent.append(frame)
        self._news.set()

    async def _keep(self) -> None:
        kind: frames.Kind = "broken"
        try:
            if not (problem := await asyncio.wait_for(self.actor.open.remote(VERSION), 4 * SILENCE)):
                async with asyncio.TaskGroup() as group:
                    group.create_task(self._send()), group.create_task(self._listen())
            reason = f"{self._name} {problem}. Install trialkit=={VERSION} on every node, beside Ray."
        except Exception as error:
            cause = error.exceptions[0] if isinstance(error, ExceptionGroup) else error
            kind, reason = "lost", f"{self._name} was lost ({type(cause).__name__})"
        self._say([(kind, number, reason.encode()) for number in self.workers])
        with suppress(Exception):
            threading.Thread(target=ray.kill, args=[self.actor], daemon=True).start()  # It waits for the head.

    async def _send(self) -> None:
        while await self._news.wait():
            self._news.clear()
            unsent, self._unsent = self._unsent, []
            await self.actor.tell.remote(unsent)

    async def _listen(self) -> None:
        touched = 0.0
        while True:
            async with asyncio.timeout(SILENCE):
                said: list[Frame] = await self.actor.hear.remote()
            self.workers -= {number for kind, number, _ in said if kind in ("died", "broken")}
            if monotonic() - touched > _TOUCH_EVERY:
                touched, said = monotonic(), [*said, *(("touch", number, b"") for number in self.workers)]
            self._say(said)


class Driver:
    def __init__(self, say: Callable[[list[Frame]], None]) -> None:
        self._say = say
        self._parcels: dict[int, bytes] = {}
        self._lines: dict[str, Line] = {}
        self._unplaced: dict[int, list[Frame]] = {}
        self._placing: asyncio.Task[None] | None = None

    def take(self, frame: Frame) -> None:
        kind, number, data = frame
        if kind == "parcel":
            self._parcels[number] = data
        elif kind == "open" or number in self._unplaced:
            self._unplaced.setdefault(number, []).append(frame)
            if not self._placing or self._placing.done():
                self._placing = asyncio.create_task(self._place_all())
        elif line := next((line for line in self._lines.values() if number in line.workers), None):
            line.tell(frame)

    async def _place_all(self) -> None:
        try:
            async with asyncio.timeout(NO_NODE):
                while not (nodes := await asyncio.to_thread(_nodes)):
                    await asyncio.sleep(0.5)
            for number in list(self._unplaced):
                self._place(number, min(nodes, key=self._load))
        except Exception:
            reason = f"the Ray cluster has gone, or has had no node with a CPU for {NO_NODE:g} s"
            self._say([("broken", number, reason.encode()) for number in self._unplaced])
            self._unplaced.clear()

    def _load(self, node: dict[str, Any]) -> tuple[bool, float]:
        """A node that was lost comes last: Ray goes on listing it for a while."""
        line = self._lines.get(node["NodeID"])
        return bool(line and line.kept.done()), (len(line.workers) if line else 0) / node["Resources"]["CPU"]

    def _place(self, number: int, node: dict[str, Any]) -> None:
        if not (line := self._lines.get(node["NodeID"])) or line.kept.done():
            line = self._lines[node["NodeID"]] = Line(node, self._say)
        waiting = self._unplaced.pop(number)
        if (parcel := int(waiting[0][2])) not in line.parcels:
            line.parcels.add(parcel)
            line.tell(("parcel", parcel, self._parcels[parcel]))
        line.workers.add(number)
        for frame in waiting:
            line.tell(frame)

    async def close(self) -> None:
        closing = [line.actor.close.remote() for line in self._lines.values() if not line.kept.done()]
        with suppress(TimeoutError):
            await asyncio.wait_for(asyncio.gather(*closing, return_exceptions=True), 3)


def _nodes() -> list[dict[str, Any]]:
    return [node for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]  # type: ignore[no-untyped-call]


def _join(address: str) -> tuple[str, int]:
    """Gives the head's address, and the number of CPUs."""
    if address == "auto":
        named = os.environ.get("RAY_ADDRESS", "auto") not in ("", "auto")
        address = get_ray_address_from_environment(None, None) or "local"  # type: ignore[arg-type]
        if not named and address != "local" and _unreachable(address):  # A cluster that was killed leaves its note.
            address = "local"
    if address != "local" and (why := _unreachable(address)):
        raise UsageError(f"no Ray cluster answers at {address}: {why}. Check the address, or give --ray local.")
    os.environ.setdefault("RAY_worker_niceness", "0")  # On a local cluster, trials are what the user is waiting for.
    own: dict[str, Any] = {"include_dashboard": False} if address == "local" else {}
    try:
        ray.init(address, log_to_driver=False, **own)
    except Exception as error:
        remote = "From a machine that is not one of its nodes, give ray://HOST:10001."
        hint = "" if address == "local" or "://" in address or "token" in str(error).lower() else f"\n{remote}"
        raise UsageError(f"Ray cannot be used at {address}: {error}{hint}") from None
    if not (cpus := sum(node["Resources"]["CPU"] for node in _nodes())):
        raise UsageError(f"the Ray cluster at {address} has no node with a CPU. Start one.")
    return ray.get_runtime_context().gcs_address if address == "local" else address, max(1, int(cpus))


def _unreachable(address: str) -> str:
    """Ray itself would go on trying for minutes."""
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        if not (parts.hostname and parts.port) or parts.scheme not in ("", "ray"):
            return "an address is HOST:PORT or ray://HOST:PORT"
        socket.create_connection((parts.hostname, parts.port), timeout=5).close()
    except (OSError, ValueError) as error:
        return getattr(error, "strerror", None) or str(error)
    return ""


async def _until_gone(head: str) -> None:
    """Without its head, Ray neither answers a call nor fails it for a minute."""
    misses = 0
    while misses < _MISSES:
        await asyncio.sleep(1)
        misses = misses + 1 if await asyncio.to_thread(_unreachable, head) else 0


async def _serve(incoming: IO[bytes], say: Callable[[list[Frame]], None], head: str) -> None:
    driver = Driver(say)
    inbox = Mailbox(driver.take)

    def listen() -> None:
        for frame in frames.read(incoming):
            inbox.put(frame)

    gone = asyncio.create_task(_until_gone(head))
    await asyncio.wait([gone, asyncio.create_task(asyncio.to_thread(listen))], return_when=asyncio.FIRST_COMPLETED)
    if gone.done():
        os._exit(1)  # Nodes end soon after their head, and take their workers along.
    await driver.close()


def main() -> None:
    # What Ray prints, and the processes that it starts, must keep out of the pipes.
    incoming, outgoing = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)

    def say(said: list[Frame]) -> None:
        with suppress(BrokenPipeError):
            frames.write(outgoing, said)

    try:
        head, cpus = _join(sys.argv[1])
        say([("ready", cpus, b"")])
        asyncio.new_event_loop().run_until_complete(_serve(incoming, say, head))
    except UsageError as error:
        say([("broken", 0, str(error).encode())])
    deadline = threading.Timer(10, os._exit, [1])
    deadline.daemon = True
    deadline.start()
    ray.shutdown()
    os._exit(0)


if __name__ == "__main__":
    main()
