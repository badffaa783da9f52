"""A trial's page for an agent of 400 turns, against one of 40."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.request import urlopen

from bench.pages import ROUNDS, find_link, load_time_ratio, run_trialkit, serve_dashboard
from bench.table import Row
from bench.timing import WrongResult

EVAL = """
import random
import trialkit as tk

@tk.eval()
def agent():
    messages = [{{"role": "user", "content": "Read the manual."}}]
    for turn in range({turns}):
        call = {{"id": f"call-{{turn}}", "name": "read", "arguments": {{"page": turn}}}}
        usage = {{"input_tokens": 600 * turn, "output_tokens": 20}}
        with tk.span("gpt-4.1-mini", kind="model", input=messages, tool_calls=[call], **usage):
            messages.append({{"role": "assistant", "content": "", "tool_calls": [call]}})
        with tk.span("read", kind="tool", input=call["arguments"]) as span:
            page = random.Random(turn).randbytes(1060).hex(" ", 4)[:2100]
            span.set(page)
        messages.append({{"role": "tool", "content": page, "tool_call_id": call["id"]}})
"""


@contextmanager
def _trial_page(turns: int) -> Iterator[str]:
    """Run the agent, serve a dashboard, and yield the URL of the trial's page."""
    with TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "trialkit.toml").touch()
        (folder / "agent_eval.py").write_text(EVAL.format(turns=turns))
        run_trialkit(folder, "run")
        with serve_dashboard(folder) as site:
            yield site + find_link(f"{site}/runs/last/trials", r"/trials/\w+")


def trace() -> Iterator[Row]:
    with _trial_page(400) as long_url, _trial_page(40) as short_url:
        for when, rounds in (("at a first look", 1), ("at later looks", ROUNDS)):
            ratio = load_time_ratio(long_url, short_url, rounds)
            yield Row(f"a trial of 400 turns {when}, against 40 turns", ratio, "at most 3")

        long_page, short_page = (urlopen(f"{url}/all").read() for url in (long_url, short_url))
        if long_page.count(b"data-repeats") != 399:
            raise WrongResult("the page does not have every call with its history folded")
        yield Row(
            "the size of all 400 turns on one page, against 40 turns", len(long_page) / len(short_page), "at most 11"
        )
