"""The daemon threads that run the user's sync code."""

import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue

Work = Callable[[], None]


def _started(serve: Work) -> threading.Thread:
    (thread := threading.Thread(target=serve, name="trialkit-step", daemon=True)).start()
    return thread


class StepThread:
    """Runs one trial's sync steps, so that what a fixture opens is used and closed on the thread that opened it."""

    def __init__(self) -> None:
        self.work: SimpleQueue[Work | None] = SimpleQueue()
        self.put = self.work.put
        self.thread = _started(self._serve)

    def _serve(self) -> None:
        while work := self.work.get():
            work()


class AnyThread:
    """Runs steps on as many threads as they keep busy.

    Waking a thread costs more than a quick step, so one thread works through the queue. While work waits, one more
    thread is always on its way, in case the step in hand blocks.
    """

    def __init__(self) -> None:
        self._work: deque[Work] = deque()
        self._lock = threading.Lock()
        self._idle: list[tuple[threading.Thread, SimpleQueue[bool]]] = []
        self._coming = self._closed = False

    def put(self, work: Work) -> None:
        self._work.append(work)
        if not self._coming:  # One that is on its way looks at the queue after it has cleared this.
            self._summon()

    def close(self) -> None:
        """Threads that are still at work, having been abandoned, end when it does."""
        with self._lock:
            self._closed, idle, self._idle = True, self._idle, []
        for _, wake in idle:
            wake.put(False)
        for thread, _ in idle:
            thread.join()

    def _summon(self) -> None:
        with self._lock:
            if self._coming or not self._work:
                return
            self._coming = True
            if self._idle:
                self._idle.pop()[1].put(True)
                return
        try:
            _started(self._serve)
        except RuntimeError:
            self._coming = False
            raise

    def _serve(self) -> None:
        wake: SimpleQueue[bool] = SimpleQueue()
        while True:
            self._coming = False
            while work := self._next(wake):
                if self._work and not self._coming:
                    with suppress(RuntimeError):  # With no more threads to be had, the rest wait for this one.
                        self._summon()
                work()
            if self._closed or not wake.get():
                return

    def _next(self, wake: "SimpleQueue[bool]") -> Work | None:
        with self._lock:
            if self._work:
                return self._work.popleft()
            self._idle.append((threading.current_thread(), wake))
            return None
