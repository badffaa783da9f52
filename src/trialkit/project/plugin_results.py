"""Remembers what config plugins returned, so that one command does not call a plugin twice with the same settings.

A command reads its config several times, and a plugin may print a message or fetch something.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from copy import deepcopy
from typing import Any

_RESULTS: ContextVar[dict[str, dict[str, Any]] | None] = ContextVar("trialkit_plugin_results", default=None)


@contextmanager
def remember_plugin_results() -> Iterator[None]:
    """Outside this block nothing is remembered, because a long-lived process may edit its plugins between runs."""
    token = _RESULTS.set({})
    try:
        yield
    finally:
        _RESULTS.reset(token)


def call_once(
    location: str, plugin: Callable[[dict[str, Any]], dict[str, Any] | None], settings: dict[str, Any]
) -> dict[str, Any]:
    """Return the settings as the plugin leaves them. It may return new ones, or change `settings` and return None."""
    results = _RESULTS.get()
    if results is None:
        return plugin(settings) or settings

    environment = dict(os.environ)
    key = repr((location, settings, sorted(environment.items())))
    if key in results:
        return deepcopy(results[key])
    result = plugin(settings) or settings
    # The environment is restored after each reading of the config, so a plugin that changes it must be called again.
    if os.environ == environment:
        results[key] = deepcopy(result)
    return result
