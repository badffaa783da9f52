"""A reporter that falls behind."""

import sys
import threading
import tracemalloc
from types import SimpleNamespace

import pytest

from trialkit.runs import reporters

EVENTS = 3000  # Of 10 KB each.


@pytest.fixture
def slow(monkeypatch, tmp_path):
    """It handles nothing until `go` is set."""
    made = SimpleNamespace(go=threading.Event(), seen=[])
    made.report = lambda event: made.go.wait() and made.seen.append(event["n"])
    monkeypatch.setitem(sys.modules, "slow_hooks", made)
    made.reporter = reporters.Reporter("slow_hooks:report", tmp_path)
    yield made
    made.go.set()


def feed(slow):
    for n in range(EVENTS):
        slow.reporter({"n": n, "text": f"{n:10000}"})


def test_its_backlog_waits_on_disk_and_it_gets_every_event_in_order(slow):
    tracemalloc.start()
    try:
        feed(slow)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 15 * 10**6
    slow.go.set()
    assert (slow.reporter.close(wait=True), slow.seen) == ([], list(range(EVENTS)))


def test_past_the_limit_it_is_cut_off_with_a_warning_and_what_it_got_has_no_gap(slow, monkeypatch):
    monkeypatch.setattr(reporters, "_MAX_BACKLOG_BYTES", 10**6)
    feed(slow)
    slow.go.set()
    (warning,) = slow.reporter.close(wait=True)
    assert "slow_hooks:report fell behind" in warning
    assert 0 < len(slow.seen) < EVENTS and slow.seen == list(range(len(slow.seen)))
