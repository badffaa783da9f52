"""What a call costs."""

import asyncio
import sys
from contextlib import suppress
from pathlib import Path

import msgspec

from trialkit.records.usage import Usage
from trialkit.tracing.clock import now
from trialkit.tracing.host import PriceQuery, PriceTable


def cost_parts(tariff: PriceTable, usage: Usage, cache_write_1h: int = 0, searches: int = 0) -> dict[str, float]:
    """US dollars for each kind of token. No token is in two kinds."""
    prices = next(prices for start, prices in reversed(tariff.tiers) if usage.input_tokens > start or not start)
    read = prices.input if prices.cache_read is None else prices.cache_read
    write = prices.input if prices.cache_write is None else prices.cache_write
    long_write = write if prices.cache_write_1h is None else prices.cache_write_1h
    reasoning = min(usage.reasoning_tokens, usage.output_tokens)
    millionths = {
        "input": max(usage.input_tokens - usage.cache_read_tokens - usage.cache_write_tokens, 0) * prices.input,
        "cache_read": usage.cache_read_tokens * read,
        "cache_write": (usage.cache_write_tokens - cache_write_1h) * write + cache_write_1h * long_write,
        "output": (usage.output_tokens - reasoning) * prices.output,
        "reasoning": reasoning * prices.output,
        "searches": searches * tariff.search * 1e6,
    }
    return {kind: amount / 1e6 for kind, amount in millionths.items() if amount}


class PriceList:
    """Asks genai-prices, in a child process: importing it takes 0.4 s and loads pydantic and httpx2.

    Answers are kept in `memo` until the hour ends, since some prices follow the time of day.
    """

    def __init__(self, memo: Path | None) -> None:
        self._memo = memo
        self._known: dict[str, PriceTable | None] | None = None
        self._child: asyncio.subprocess.Process | None = None
        self._turn = asyncio.Lock()
        self._closed = False

    async def tariff(self, query: PriceQuery) -> PriceTable | None:
        if query.provider == "ollama":  # It serves models that others sell under the same names.
            return None
        line = msgspec.json.encode(query)
        key = f"{int(now() // 3600)} {line.decode()}"
        async with self._turn:
            if self._known is None:
                self._known = self._remembered(key.split()[0])
            if key not in self._known and not self._closed:
                try:
                    self._known[key] = msgspec.json.decode(await self._ask(line), type=PriceTable | None)
                except (OSError, ValueError):
                    await self.close()
                    return None
                if self._memo:
                    with suppress(OSError):
                        self._memo.write_bytes(msgspec.json.encode(self._known))
            return self._known.get(key)

    def _remembered(self, hour: str) -> dict[str, PriceTable | None]:
        with suppress(OSError, ValueError):
            known = msgspec.json.decode(
                self._memo.read_bytes() if self._memo else b"{}", type=dict[str, PriceTable | None]
            )
            return {key: tariff for key, tariff in known.items() if key.startswith(f"{hour} ")}
        return {}

    async def _ask(self, line: bytes) -> bytes:
        pipe = asyncio.subprocess.PIPE
        # Its own session keeps Ctrl+C from it; it ends when its input does.
        child = self._child = self._child or await asyncio.create_subprocess_exec(
            sys.executable,
            "-Pm",
            "trialkit.models.pricing.genai_prices_reader",
            stdin=pipe,
            stdout=pipe,
            start_new_session=True,
        )
        assert child.stdin and child.stdout
        child.stdin.write(line + b"\n")
        return await child.stdout.readline()

    async def close(self) -> None:
        child, self._child, self._closed = self._child, None, True
        if child:
            with suppress(ProcessLookupError):
                child.kill()
            await child.wait()
