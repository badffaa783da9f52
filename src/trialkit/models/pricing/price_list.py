"""The list prices of models, from the genai-prices package."""

import asyncio
import sys
from contextlib import suppress
from pathlib import Path

import msgspec

from trialkit.system.environment import copy_environment
from trialkit.system.processes import OWN_PROCESS_GROUP
from trialkit.tracing.clock import now
from trialkit.tracing.host import PriceQuery, PriceTable

_READER_MODULE = "trialkit.models.pricing.genai_prices_reader"
_SECONDS_PER_HOUR = 3600
_MAX_ATTEMPTS = 2

_Answers = dict[str, PriceTable | None]
"""The prices that have been looked up. A key is the hour, a space and the query as JSON."""


class PriceList:
    """Looks prices up in a child process, because importing genai-prices takes 0.4 s and loads pydantic and httpx2.

    Answers are saved in `cache_file`, so that the next run may not need the child. They hold only until the hour ends,
    since some prices depend on the time of day.
    """

    def __init__(self, cache_file: Path | None) -> None:
        self._cache_file = cache_file
        self._answers: _Answers | None = None
        self._unanswered: set[str] = set()
        """The keys on which the child kept failing. They are not saved, so the next run asks again."""
        self._child: asyncio.subprocess.Process | None = None
        self._killed_children: list[asyncio.subprocess.Process] = []
        """`close` waits for these to end, because a query that was cancelled cannot."""
        self._lock = asyncio.Lock()  # The child answers one query at a time.
        self._closed = False

    async def get_prices(self, query: PriceQuery) -> PriceTable | None:
        """Return a model's list prices, or None if they are not known."""
        if query.provider == "ollama":  # It serves models locally, which others sell under the same names.
            return None
        query_json = msgspec.json.encode(query)
        hour = int(now() // _SECONDS_PER_HOUR)
        key = f"{hour} {query_json.decode()}"

        async with self._lock:
            if self._answers is None:
                self._answers = self._load_answers(hour)
            if key in self._answers or key in self._unanswered:
                return self._answers.get(key)

            for _ in range(_MAX_ATTEMPTS):
                if self._closed:
                    break
                try:
                    prices = await self._ask_child(query_json)
                except (OSError, ValueError):  # The child did not start, or has ended. A new one may do better.
                    continue
                self._answers[key] = prices
                self._save_answers()
                return prices
            self._unanswered.add(key)
            return None

    async def close(self) -> None:
        """End the child process. No new one is started afterwards."""
        self._closed = True
        self._kill_child()  # This interrupts a query that is in progress.
        async with self._lock:
            self._kill_child()  # A child that was still starting can only be killed after its query.
        for child in self._killed_children:
            await child.wait()

    def _kill_child(self) -> None:
        if self._child is None:
            return
        with suppress(ProcessLookupError):
            self._child.kill()
        self._killed_children.append(self._child)
        self._child = None

    def _load_answers(self, hour: int) -> _Answers:
        if self._cache_file is None:
            return {}
        try:
            saved = msgspec.json.decode(self._cache_file.read_bytes(), type=_Answers)
        except (OSError, ValueError):
            return {}
        return {key: prices for key, prices in saved.items() if key.startswith(f"{hour} ")}

    def _save_answers(self) -> None:
        if self._cache_file is not None:
            with suppress(OSError):
                self._cache_file.write_bytes(msgspec.json.encode(self._answers))

    async def _ask_child(self, query_json: bytes) -> PriceTable | None:
        if self._child is None:
            # In a session of its own, the child does not receive Ctrl+C. It ends when its input does.
            self._child = await asyncio.create_subprocess_exec(
                sys.executable,
                "-Pm",
                _READER_MODULE,
                env=copy_environment(),
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                **OWN_PROCESS_GROUP,
            )
        assert self._child.stdin and self._child.stdout
        try:
            self._child.stdin.write(query_json + b"\n")
            answer = await self._child.stdout.readline()
            prices: PriceTable | None = msgspec.json.decode(answer, type=PriceTable | None)
        except BaseException:
            # This includes a cancellation, after which the next query would be given this one's answer.
            self._kill_child()
            raise
        return prices
