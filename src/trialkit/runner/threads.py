"""The threads that run the user's sync code.

They are daemon threads, unlike those of `ThreadPoolExecutor`, so that a step that hangs cannot keep the process alive.
"""

import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue

from trialkit.tracing.bridge import STEP_THREAD_NAME

Work = Callable[[], None]


def _start_thread(target: Work) -> threading.Thread:
    thread = threading.Thread(target=target, name=STEP_THREAD_NAME, daemon=True)
    thread.start()
    return thread


class DedicatedThread:
    """Runs all the sync steps of one trial, or of one shared fixture, on the same thread.

    Some resources, such as an SQLite connection, must be used and closed on the thread that opened them.
    """

    def __init__(self) -> None:
        self._queue: SimpleQueue[Work | None] = SimpleQueue()
        self._thread = _start_thread(self._serve)

    def put(self, work: Work) -> None:
        self._queue.put(work)

    def stop(self) -> None:
        """Let the thread exit once it has finished the work that it has."""
        self._queue.put(None)

    def join(self) -> None:
        self._thread.join()

    def _serve(self) -> None:
        while work := self._queue.get():
            work()


class ElasticThreadPool:
    """Runs work on as many threads as it keeps busy.

    Waking a thread costs more than a quick step does, so one thread works through the queue by itself. The invariant
    is that whenever work is waiting, one more thread is waking up, in case the work in progress blocks.
    """

    def __init__(self) -> None:
        self._queue: deque[Work] = deque()
        self._lock = threading.Lock()
        self._idle: list[tuple[threading.Thread, SimpleQueue[bool]]] = []
        """Each idle thread, with the queue that it waits on. True sends it back to work, and False ends it."""
        self._thread_is_waking = False
        self._closed = False

    def put(self, work: Work) -> None:
        self._queue.append(work)
        # A thread that is waking clears the flag before it reads the queue, so it cannot miss this work.
        if not self._thread_is_waking:
            self._wake_thread()

    def close(self) -> None:
        """End the idle threads. A thread that is still busy has been abandoned, and exits when its work ends."""
        with self._lock:
            self._closed = True
            idle = self._idle
            self._idle = []
        for _, wakeups in idle:
            wakeups.put(False)
        for thread, _ in idle:
            thread.join()

    def _wake_thread(self) -> None:
        """Wake an idle thread, or start a new one."""
        with self._lock:
            if self._thread_is_waking or not self._queue:
                return
            self._thread_is_waking = True
            if self._idle:
                _, wakeups = self._idle.pop()
                wakeups.put(True)
                return
        try:
            _start_thread(self._serve)
        except RuntimeError:  # The system allows no more threads.
            self._thread_is_waking = False
            raise

    def _serve(self) -> None:
        wakeups: SimpleQueue[bool] = SimpleQueue()
        while True:
            self._thread_is_waking = False
            while work := self._take_work_or_go_idle(wakeups):
                if self._queue and not self._thread_is_waking:
                    with suppress(RuntimeError):  # If no thread can be started, the rest waits for this one.
                        self._wake_thread()
                work()
            if self._closed or not wakeups.get():
                return

    def _take_work_or_go_idle(self, wakeups: "SimpleQueue[bool]") -> Work | None:
        with self._lock:
            if self._queue:
                return self._queue.popleft()
            self._idle.append((threading.current_thread(), wakeups))
            return None


StepThreads = DedicatedThread | ElasticThreadPool
"""Where a sync step runs."""
