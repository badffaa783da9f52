"""The main module of the process that talks to Ray. It reads frames on standard input and writes them on output."""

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

# Ray has no public way to find a running cluster without connecting to it. A test guards this private function.
from ray._private.services import get_ray_address_from_environment
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from trialkit.errors import UsageError
from trialkit.runner.mailbox import Mailbox
from trialkit.runner.ray.frames import Frame, FrameKind, read_frames, write_frames
from trialkit.runner.standard_streams import take_over_standard_streams
from trialkit.version import VERSION

NODE_TIMEOUT_SECONDS = 30.0
"""A node that is silent for this long is lost. It has four times as long for its first response."""

NO_NODE_TIMEOUT_SECONDS = 20.0
"""How long a run that has lost all its nodes waits for a new one."""

_ALIVE_INTERVAL_SECONDS = 0.2
_MAX_FAILED_HEAD_CHECKS = 3

SendFrames = Callable[[list[Frame]], None]
NodeInfo = dict[str, Any]  # An item of `ray.nodes()`.


class TrialkitActor:
    """The Ray actor on each node, which wraps a `Node`.

    It must stay in this module. Ray sends a class from `__main__` as code, so the actor can run on a node that does not
    have trialkit, and report that. For the same reason its methods must not use anything that this module imports from
    trialkit.
    """

    async def start(self, expected_version: str) -> str:
        """Return "" on success, or else what is wrong with the node."""
        try:
            from trialkit.version import VERSION as node_version

            if node_version != expected_version:
                return f"has trialkit {node_version}, in {sys.executable}"
            from trialkit.runner.ray.node import Node
        except ImportError as error:
            return f"cannot import trialkit in {sys.executable} ({error})"
        self._node = Node()
        return ""

    async def deliver(self, frames: list[Any]) -> None:
        self._node.deliver(frames)

    async def poll(self) -> list[Any]:
        return await self._node.poll()

    async def close(self) -> None:
        await self._node.close()


class NodeChannel:
    """The driver's connection to one node's actor.

    Only one call is in flight in each direction. That keeps frames in order, and batches those that arrive meanwhile.
    """

    def __init__(self, node: NodeInfo, send_to_run: SendFrames) -> None:
        self.worker_ids: set[int] = set()
        self.archive_ids: set[int] = set()
        self._name = f"the node {node['NodeManagerAddress']}"
        self._send_to_run = send_to_run
        self._outbox: list[Frame] = []
        self._has_frames = asyncio.Event()
        on_this_node = NodeAffinitySchedulingStrategy(node["NodeID"], soft=False)
        self.actor: Any = ray.remote(TrialkitActor).options(num_cpus=0, scheduling_strategy=on_this_node).remote()
        self._task = asyncio.create_task(self._run())

    @property
    def has_failed(self) -> bool:
        return self._task.done()

    def send(self, frame: Frame) -> None:
        self._outbox.append(frame)
        self._has_frames.set()

    async def _run(self) -> None:
        """Exchange frames until the node fails, then report the failure for each of its workers."""
        kind: FrameKind
        try:
            problem = await asyncio.wait_for(self.actor.start.remote(VERSION), 4 * NODE_TIMEOUT_SECONDS)
            if not problem:
                async with asyncio.TaskGroup() as group:  # These loops end only by raising an exception.
                    group.create_task(self._send_loop())
                    group.create_task(self._poll_loop())
            kind = "broken"
            reason = f"{self._name} {problem}. Install trialkit=={VERSION} on every node, beside Ray."
        except Exception as error:
            cause = error.exceptions[0] if isinstance(error, ExceptionGroup) else error
            kind = "lost"
            reason = f"{self._name} was lost ({type(cause).__name__})"
        self._send_to_run([Frame(kind, worker_id, reason.encode()) for worker_id in self.worker_ids])
        with suppress(Exception):
            # `ray.kill` blocks until the head responds, so it runs on a thread.
            threading.Thread(target=ray.kill, args=[self.actor], daemon=True).start()

    async def _send_loop(self) -> None:
        while True:
            await self._has_frames.wait()
            self._has_frames.clear()
            batch = [frame.to_tuple() for frame in self._outbox]
            self._outbox.clear()
            await self.actor.deliver.remote(batch)

    async def _poll_loop(self) -> None:
        last_alive_report = 0.0
        while True:
            async with asyncio.timeout(NODE_TIMEOUT_SECONDS):
                batch = await self.actor.poll.remote()
            frames = [Frame(*fields) for fields in batch]
            self.worker_ids -= {frame.id for frame in frames if frame.kind in ("died", "broken")}
            if monotonic() - last_alive_report > _ALIVE_INTERVAL_SECONDS:
                last_alive_report = monotonic()
                frames.extend(Frame("alive", worker_id) for worker_id in self.worker_ids)
            self._send_to_run(frames)


class Dispatcher:
    """Assigns each new worker to the least loaded node, and routes the worker's frames there."""

    def __init__(self, send_to_run: SendFrames) -> None:
        self._send_to_run = send_to_run
        self._archives: dict[int, bytes] = {}
        self._channels: dict[str, NodeChannel] = {}
        self._unassigned: dict[int, list[Frame]] = {}
        """The frames of each worker that has no node yet. The first one is its "start" frame."""
        self._assignment_task: asyncio.Task[None] | None = None

    def dispatch(self, frame: Frame) -> None:
        if frame.kind == "archive":
            self._archives[frame.id] = frame.data
        elif frame.kind == "start" or frame.id in self._unassigned:
            self._unassigned.setdefault(frame.id, []).append(frame)
            if self._assignment_task is None or self._assignment_task.done():
                self._assignment_task = asyncio.create_task(self._assign_workers())
        else:
            for channel in self._channels.values():
                if frame.id in channel.worker_ids:
                    channel.send(frame)
                    break

    async def close(self) -> None:
        """Ask every node to kill its workers and clean up, and wait briefly for them."""
        calls = [channel.actor.close.remote() for channel in self._channels.values() if not channel.has_failed]
        with suppress(TimeoutError):
            await asyncio.wait_for(asyncio.gather(*calls, return_exceptions=True), 3)

    async def _assign_workers(self) -> None:
        try:
            async with asyncio.timeout(NO_NODE_TIMEOUT_SECONDS):
                while not (nodes := await asyncio.to_thread(_list_usable_nodes)):
                    await asyncio.sleep(0.5)
            for worker_id in list(self._unassigned):
                self._assign(worker_id, min(nodes, key=self._rank_node))
        except Exception:
            reason = f"the Ray cluster has gone, or has had no node with a CPU for {NO_NODE_TIMEOUT_SECONDS:g} s"
            self._send_to_run([Frame("broken", worker_id, reason.encode()) for worker_id in self._unassigned])
            self._unassigned.clear()

    def _rank_node(self, node: NodeInfo) -> tuple[bool, float]:
        """Sort nodes by workers per CPU. A node that has failed comes last, because Ray still lists it for a while."""
        channel = self._channels.get(node["NodeID"])
        if channel is None:
            return False, 0
        return channel.has_failed, len(channel.worker_ids) / node["Resources"]["CPU"]

    def _assign(self, worker_id: int, node: NodeInfo) -> None:
        channel = self._channels.get(node["NodeID"])
        if channel is None or channel.has_failed:
            channel = NodeChannel(node, self._send_to_run)
            self._channels[node["NodeID"]] = channel

        frames = self._unassigned.pop(worker_id)
        archive_id = int(frames[0].data)
        if archive_id not in channel.archive_ids:
            channel.archive_ids.add(archive_id)
            channel.send(Frame("archive", archive_id, self._archives[archive_id]))
        channel.worker_ids.add(worker_id)
        for frame in frames:
            channel.send(frame)


def _list_usable_nodes() -> list[NodeInfo]:
    nodes = ray.nodes()  # type: ignore[no-untyped-call]
    return [node for node in nodes if node["Alive"] and node["Resources"].get("CPU")]


def _connect(address: str) -> tuple[str, int]:
    """Connect to a cluster, or start a local one. Return the address of its head node and its number of CPUs."""
    if address == "auto":
        address = _discover_address()
    is_local = address == "local"
    if not is_local:
        problem = _check_reachable(address)
        if problem:
            raise UsageError(f"no Ray cluster answers at {address}: {problem}. Check the address, or give --ray local.")

    # Ray lowers its workers' priority, but on a local cluster the trials are what the user is waiting for.
    os.environ.setdefault("RAY_worker_niceness", "0")
    options: dict[str, Any] = {"include_dashboard": False} if is_local else {}
    try:
        ray.init(address, log_to_driver=False, **options)
    except Exception as error:
        message = f"Ray cannot be used at {address}: {error}"
        is_host_and_port = not is_local and "://" not in address
        if is_host_and_port and "token" not in str(error).lower():
            message += "\nFrom a machine that is not one of its nodes, give ray://HOST:10001."
        raise UsageError(message) from None

    cpus = sum(node["Resources"]["CPU"] for node in _list_usable_nodes())
    if not cpus:
        raise UsageError(f"the Ray cluster at {address} has no node with a CPU. Start one.")
    head_address = ray.get_runtime_context().gcs_address if is_local else address
    return head_address, max(1, int(cpus))


def _discover_address() -> str:
    """Return RAY_ADDRESS, or else the address of a cluster that is running on this machine, or else "local"."""
    address = get_ray_address_from_environment(None, None) or "local"  # type: ignore[arg-type]
    is_explicit = os.environ.get("RAY_ADDRESS", "") not in ("", "auto")
    if address == "local" or is_explicit:
        return address
    # A cluster that was killed leaves behind the file that holds its address.
    return "local" if _check_reachable(address) else address


def _check_reachable(address: str) -> str:
    """Return why the address cannot be reached, or "" if it can. Ray itself would keep trying for minutes."""
    try:
        url = urlsplit(address if "://" in address else f"//{address}")
        if not url.hostname or not url.port or url.scheme not in ("", "ray"):
            return "an address is HOST:PORT or ray://HOST:PORT"
        socket.create_connection((url.hostname, url.port), timeout=5).close()
    except (OSError, ValueError) as error:
        return getattr(error, "strerror", None) or str(error)
    return ""


async def _wait_for_head_failure(head_address: str) -> None:
    """Return once the head node is unreachable. Without it, Ray neither answers a call nor fails it for a minute."""
    failed_checks = 0
    while failed_checks < _MAX_FAILED_HEAD_CHECKS:
        await asyncio.sleep(1)
        problem = await asyncio.to_thread(_check_reachable, head_address)
        failed_checks = failed_checks + 1 if problem else 0


async def _serve(incoming: IO[bytes], send_to_run: SendFrames, head_address: str) -> None:
    """Dispatch frames until the run closes the pipe or the head node fails."""
    dispatcher = Dispatcher(send_to_run)
    inbox = Mailbox(dispatcher.dispatch)

    def read_input() -> None:
        for frame in read_frames(incoming):
            inbox.put(frame)

    head_failed = asyncio.create_task(_wait_for_head_failure(head_address))
    input_closed = asyncio.create_task(asyncio.to_thread(read_input))
    await asyncio.wait([head_failed, input_closed], return_when=asyncio.FIRST_COMPLETED)
    if head_failed.done():
        os._exit(1)  # There is nothing to clean up: nodes exit soon after their head, and so do their workers.
    await dispatcher.close()


def main() -> None:
    incoming, outgoing = take_over_standard_streams()

    def send_to_run(frames: list[Frame]) -> None:
        with suppress(BrokenPipeError):
            write_frames(outgoing, frames)

    try:
        head_address, cpus = _connect(sys.argv[1])
        send_to_run([Frame("ready", cpus)])
        asyncio.new_event_loop().run_until_complete(_serve(incoming, send_to_run, head_address))
    except UsageError as error:
        send_to_run([Frame("broken", 0, str(error).encode())])

    # The process exits even if Ray hangs while it shuts down.
    watchdog = threading.Timer(10, os._exit, [1])
    watchdog.daemon = True
    watchdog.start()
    ray.shutdown()
    os._exit(0)


if __name__ == "__main__":
    main()
