import asyncio
import logging
import sys

import pytest
from support.stepping import Unprintable, step

from trialkit.tracing import logs
from trialkit.tracing.logs import capture_printed_output, log


def kept(running):
    return [(entry.kind, entry.text) for entry in running.logs]


@pytest.fixture
def logger():
    made = logging.Logger("app")
    made.propagate = False
    return made


async def test_concurrent_trials_keep_their_own(capsys, logger, tmp_path):
    logger.addHandler(logging.StreamHandler())
    logger.addHandler(file := logging.FileHandler(tmp_path / "app.log"))
    held = sys.stderr

    async def trial(name):
        with step() as running:
            print(name)
            await asyncio.sleep(0)
            logger.info("hello %s", name)
            await asyncio.sleep(0)
            held.write(name)
        return running

    with capture_printed_output():
        first, second = await asyncio.gather(trial("a"), trial("b"))
        print("outside")
        logger.info("outside too")
    file.close()
    assert kept(first) == [("stdout", "a\n"), ("log", "hello a"), ("stderr", "a")]
    assert kept(second) == [("stdout", "b\n"), ("log", "hello b"), ("stderr", "b")]
    assert first.logs[1].data == {"level": "INFO", "logger": "app"}
    assert capsys.readouterr() == ("outside\n", "outside too\n")
    assert (tmp_path / "app.log").read_text() == "hello a\nhello b\noutside too\n"
    assert sys.stderr is held and "write" not in vars(held)


def test_records_that_cannot_be_printed_and_exceptions(logger):
    logger.addHandler(logging.NullHandler())
    with capture_printed_output(), step() as running:
        logger.warning("%d", "text")
        logger.warning(Unprintable())
        logger.error("failed", exc_info=KeyError("k"))
        log("event", value=Unprintable())
    assert [text for _, text in kept(running)] == ['%d ["text"]', "<Unprintable> []", "failed\nKeyError: 'k'", "event"]


def test_the_limit(monkeypatch):
    monkeypatch.setattr(logs, "MAX_LOG_CHARACTERS", 10)
    with capture_printed_output(), step() as running:
        print("x" * 50)
        log("more")
    assert kept(running) == [("stdout", "x" * 10), ("log", "[no more is kept after 10 characters]")]
