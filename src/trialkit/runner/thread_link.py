"""The pool's link to a worker on a thread of this process, which is the default."""

import threading
from collections.abc import Callable

from trialkit.runner.executor import ExecutorContext
from trialkit.runner.mailbox import Mailbox
from trialkit.runner.messages import FromWorker, ToWorker
from trialkit.runner.worker import Worker


class ThreadLink:
    """Gives the user's async code an event loop of its own, so that it cannot hold up the store, timeouts or Ctrl+C."""

    is_process = False
    is_unreachable = False

    def __init__(self, context: ExecutorContext, receive: Callable[[FromWorker], None]) -> None:
        self._receive = receive
        self._inbox = Mailbox(receive)
        self._worker = Worker(context.setup, context.evals, self._inbox.put, in_own_process=False)
        self._thread = threading.Thread(target=self._worker.serve, name="trialkit-worker", daemon=True)
        self._thread.start()

    def send(self, message: ToWorker) -> None:
        self._worker.deliver(message)

    def cause_of_death(self) -> str | None:
        # The pool asks this at each health check, so this is where it learns which steps are in progress.
        self._inbox.drain()
        for step in self._worker.pop_unreported_steps():
            self._receive(step)
        if self._thread.is_alive():
            return None
        return "its event loop was stopped"

    def kill(self) -> None:
        self._worker.kill()

    async def wait_closed(self) -> None:
        """There is nothing to wait for: a daemon thread ends with the process."""
