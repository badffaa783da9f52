"""Tracing relies on these undocumented behaviours of CPython. If a new version changes one, its test says which."""

import logging
import os
import sys
import warnings

from trialkit.tracing.awaiting import _UNAWAITED_HOOK
from trialkit.tracing.environment import watch_environment
from trialkit.tracing.patching import patched


def test_cpython_calls_the_unawaited_coroutine_hook_from_the_frame_that_drops_the_coroutine():
    async def forgotten():
        pass

    def careless():
        forgotten()

    reports = []

    def hook(coroutine):
        reports.append((coroutine.__name__, sys._getframe(1).f_code.co_name))

    assert callable(getattr(warnings, _UNAWAITED_HOOK))
    with warnings.catch_warnings(), patched(warnings, _UNAWAITED_HOOK, hook):
        warnings.simplefilter("ignore")
        careless()
        careless()
    assert reports == [("forgotten", "careless")] * 2


def test_every_way_of_writing_to_os_environ_goes_through_os_putenv(monkeypatch):
    name = "TRIALKIT_TEST_VARIABLE"
    monkeypatch.setenv(name, "before")
    values = []
    with watch_environment(lambda _name, value: values.append(value)):
        os.environ[name] = "assigned"
        os.environ.update({name: "updated"})
        del os.environ[name]
        os.environ.setdefault(name, "defaulted")
    assert values == ["assigned", "updated", "defaulted"]


def test_every_log_record_goes_through_call_handlers_even_if_its_logger_does_not_propagate():
    logger = logging.getLogger("test_private_hooks")
    logger.propagate = False
    messages = []
    assert "callHandlers" in vars(logging.Logger)
    with patched(logging.Logger, "callHandlers", lambda _logger, record: messages.append(record.getMessage())):
        logger.warning("hello %s", "there")
    assert messages == ["hello there"]
