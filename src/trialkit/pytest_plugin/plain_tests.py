"""Fails an ordinary pytest test that returns a failing score, or that computes a score and asserts nothing."""

import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any

import pytest

from trialkit.evals.grading import checks_from_returned_scores
from trialkit.evals.unused_scores import find_unused_score, has_assertion


@contextmanager
def checking_scores(item: pytest.Function) -> Iterator[None]:
    """Wrap the call of a test, and fail it if it returns a failing score or ignores a score."""
    test = item.obj

    @wraps(test)
    def call(*args: Any, **kwargs: Any) -> Any:
        returned = test(*args, **kwargs)
        for check in checks_from_returned_scores(returned, item.nodeid):
            pytest.fail(f"the test returned a failing score: {check.reason}", pytrace=False)
        return returned

    # Other plugins run async tests, and recognise them by their function.
    if not (inspect.iscoroutinefunction(test) or inspect.isasyncgenfunction(test)):
        item.obj = call
    try:
        yield
    finally:
        item.obj = test

    # A test with assertions may call a judge only for the requests that it sends.
    unused = find_unused_score(item.function)
    if unused and not has_assertion(item.function):
        pytest.fail(f"{unused.where}: {unused.message}", pytrace=False)
