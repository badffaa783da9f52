"""The worker's side of `Host`: turns each method call into a message to the coordinator."""

import asyncio
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from functools import cache
from itertools import count
from typing import Any, get_type_hints

import msgspec

from trialkit.runner.messages import FromWorker, HostCall, HostReply
from trialkit.tracing.host import Host


@cache
def host_method_types(method: str) -> tuple[list[Any], Any]:
    """Return the types of a `Host` method's arguments, and the type of its result, for decoding them from JSON."""
    hints = get_type_hints(getattr(Host, method))
    result_type = hints.pop("return")
    return list(hints.values()), result_type


class HostProxy:
    """Has every method of `Host`, and works from any thread's event loop.

    Replies do not pass through the worker's loop, so a trial that is blocking that loop still gets them.
    """

    def __init__(self, send: Callable[[FromWorker], None], uses_json: bool) -> None:
        self._send = send
        self._uses_json = uses_json
        self._call_ids = count()
        self._pending: dict[int, Future[HostReply]] = {}

    def __getattr__(self, method: str) -> Callable[..., Awaitable[Any]]:
        async def call(*arguments: Any) -> Any:
            reply = await asyncio.wrap_future(self.send_call(method, *arguments))
            if reply.error:
                raise RuntimeError(reply.error)
            if not self._uses_json:
                return reply.value
            _, result_type = host_method_types(method)
            return msgspec.convert(reply.value, result_type)

        return call

    def send_call(self, method: str, *arguments: Any) -> Future[HostReply]:
        """Send a call without waiting for it. The host gets it before any message that is sent later."""
        call_id = next(self._call_ids)
        future: Future[HostReply] = Future()
        future.set_running_or_notify_cancel()  # The reply will come even if the caller is cancelled.
        self._pending[call_id] = future
        self._send(HostCall(call_id, method, arguments))
        return future

    def deliver(self, reply: HostReply) -> None:
        self._pending.pop(reply.id).set_result(reply)
