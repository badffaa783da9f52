"""The pool's line to a worker in this process."""

import threading
from collections.abc import Callable

from trialkit.runner.executor import ExecutorContext
from trialkit.runner.mailbox import Mailbox
from trialkit.runner.messages import FromWorker
from trialkit.runner.worker import Worker


class ThreadLink:
    """The user's async code gets a loop of its own, so that it cannot hold up the store, the clock or Ctrl+C."""

    remote = cut_off = False

    def __init__(self, stage: ExecutorContext, receive: Callable[[FromWorker], None]) -> None:
        self._receive = receive
        self._outbox = Mailbox(receive)
        self._worker = Worker(stage.setup, stage.evals, self._outbox.put, encoded=False)
        self._thread = threading.Thread(target=self._worker.serve, name="trialkit-worker", daemon=True)
        self._thread.start()
        self.send, self.kill = self._worker.deliver, self._worker.kill

    def death(self) -> str | None:
        self._outbox.drain()
        for step in self._worker.untold_steps():
            self._receive(step)
        return None if self._thread.is_alive() else "its event loop was stopped"

    async def gone(self) -> None:
        pass
