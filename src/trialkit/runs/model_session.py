"""Lets a command such as `analyze` call a model outside any run, with the same cache, budget and rate limits."""

import threading
from asyncio import get_running_loop
from collections import defaultdict, deque
from collections.abc import Awaitable, Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from itertools import count
from typing import Any, TypeVar

from trialkit.config.settings import Settings
from trialkit.errors import Halted, OutsideError, UsageError
from trialkit.models.caller import in_background
from trialkit.models.client import Model, Reply, chat_under_schema, model
from trialkit.models.limits.spending import Spending
from trialkit.models.provider_errors import ContextWindowError, RequestError
from trialkit.models.providers import resolve_endpoint
from trialkit.models.schemas import ReplySchema
from trialkit.records.cases import Case
from trialkit.records.trials import Job
from trialkit.records.usage import Spend
from trialkit.runner.host import LocalHost
from trialkit.runs.project import Project, collect_secrets
from trialkit.store.database import Store
from trialkit.tracing.state import CURRENT_STEP, Step, TrialState
from trialkit.values.json_data import Json
from trialkit.values.text import truncate

Item = TypeVar("Item")
T = TypeVar("T")

ProgressCallback = Callable[[str, int, int], None]
"""Is called with the name of a stage, how many of its items are done, and how many there are."""

_RETRY_REMINDER = "\n\nAn earlier reply could not be used: {problem}. Write nothing but the JSON object."


class PromptTooLong(OutsideError):
    """The provider rejected a prompt because it does not fit in the model's context."""


class UnusableReply(OutsideError):
    """A model was asked twice for a JSON object, and neither reply could be used."""


def with_progress(items: Iterable[T], stage: str, total: int, progress: ProgressCallback) -> Iterator[T]:
    """Yield the items, and report each one as done."""
    progress(stage, 0, total)
    for done, item in enumerate(items, 1):
        progress(stage, done, total)
        yield item


@contextmanager
def open_model_session(project: Project, model_name: str, spent_usd: float = 0.0) -> Iterator["ModelSession"]:
    """Yield a session under the project's settings. `spent_usd` is what the budget has been charged elsewhere."""
    resolve_endpoint(model_name, project.settings.models)  # A misspelt name is reported before any work is done.
    with Store(project.config.store, create=True, secrets=collect_secrets(project)) as store:
        host = LocalHost(project.settings, store, Spending(usd=spent_usd))
        session = ModelSession(model(model_name), project.settings, host)
        try:
            yield session
        finally:
            session.close()


class ModelSession:
    """Makes a command's model calls, and adds up what they use. Its methods block, and any thread may call them.

    A call raises Halted when no later call can succeed, as when the budget is spent or the key is refused. It raises
    OutsideError when the provider fails or rejects the request, or when `--cache only` has no recording.
    """

    def __init__(self, model: Model, settings: Settings, host: LocalHost) -> None:
        self.model = model
        self.spend = Spend()
        self._settings = settings
        self._host = host
        self._call_numbers = count()
        self._request_counts: dict[str, int] = defaultdict(int)
        """Shared by all calls, so that a prompt which is sent again gets a cache entry, and a reply, of its own."""
        self._schema_rejected = False
        self._lock = threading.Lock()
        self._in_flight: set[Future[Any]] = set()
        self._halt_reason = ""
        """Why no more calls may start, once that is so."""

    def chat(self, messages: Any, **options: Any) -> Reply:
        """Like `tk.model(...).chat`."""
        return self._call(lambda: self.model.chat(messages, **options))

    def ask_for_json(self, prompt: str, system: str, schema: Json, read: Callable[[Any], T]) -> T:
        """Ask for an object that matches `schema`, and return what `read` makes of it.

        `read` raises ValueError to reject the object. The model is then told why, and is asked once more.
        """
        reminder = ""
        for _ in range(2):
            reply = self._chat_under_schema(prompt, system + reminder, schema)
            try:
                if reply.finish_reason in ("length", "content_filter"):
                    raise ValueError(reply.call.warnings[0])
                return read(ReplySchema(schema).parse(reply.text))
            except ValueError as error:
                problem = truncate(str(error), 300)
            reminder = _RETRY_REMINDER.format(problem=problem)
        raise UnusableReply("provider", f"the model gave no usable reply in two tries: {problem}")

    def map(self, function: Callable[[Item], T], items: Iterable[Item]) -> Iterator[T]:
        """Yield `function(item)` for each item, in order, running as many at once as the `concurrency` setting allows.

        `items` is read on the calling thread, and only a little ahead of the results.
        """
        concurrency = self._settings.concurrency
        pool = ThreadPoolExecutor(concurrency, thread_name_prefix="trialkit-model-session")
        started: deque[Future[T]] = deque()
        try:
            for item in items:
                started.append(pool.submit(function, item))
                if len(started) >= 2 * concurrency:
                    yield started.popleft().result()
            while started:
                yield started.popleft().result()
        finally:
            pool.shutdown(wait=False, cancel_futures=True)  # `close` ends the calls that are still in flight.

    def close(self) -> None:
        """Cancel the calls in flight, and close the cache."""
        with self._lock:
            self._halt_reason = "the command has ended"
            unfinished = list(self._in_flight)
        for future in unfinished:
            future.cancel()
        in_background(self._host.close()).result()

    def _chat_under_schema(self, prompt: str, system: str, schema: Json) -> Reply:
        if not self._schema_rejected:
            reply = self._call(lambda: chat_under_schema(self.model, prompt, system, schema))
            if reply is not None:
                return reply
            self._schema_rejected = True
        return self.chat(prompt, system=system)

    def _call(self, send: Callable[[], Awaitable[T]]) -> T:
        # A host must be used from one event loop only, so every call runs on the pipeline's own.
        with self._lock:
            if self._halt_reason:
                raise Halted(self._halt_reason)
            future = in_background(self._call_in_step(send))
            self._in_flight.add(future)
        error = future.exception()  # If Ctrl+C interrupts this wait, the call stays listed for `close` to cancel.
        with self._lock:
            self._in_flight.discard(future)
        if error is not None:
            raise error
        return future.result()

    async def _call_in_step(self, send: Callable[[], Awaitable[T]]) -> T:
        """The pipeline caches and budgets only the calls of a trial's step, so each call is given a step of its own."""
        job = Job(id=f"call-{next(self._call_numbers)}", eval="", case=Case(id="", digest="", fields={}))
        state = TrialState(job, self._settings, self._host, get_running_loop())
        state.request_counts = self._request_counts
        CURRENT_STEP.set(Step(state, "model call"))
        try:
            return await send()
        except ContextWindowError as error:
            raise PromptTooLong("provider", str(error)) from None
        except RequestError as error:
            raise OutsideError("provider", str(error)) from None
        except Halted as halted:
            if state.halt_is_usage_error:
                raise UsageError(str(halted)) from None
            # A command has no run to resume. What it has paid for is replayed if it was recorded.
            self._halt_reason = str(halted).replace("resume with", "run it again with")
            raise Halted(self._halt_reason) from None
        finally:
            self._host.forget(job.id)
            for span in state.spans.values():
                if span.call:
                    self.spend += span.call.spend
