"""Keeps botocore, whose requests are captured in urllib3, from multiplying the pipeline's retries by its own."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

from trialkit.models.exchange import NO_MORE_TRIES


def needs_retry(
    module: ModuleType,
    original: Callable[..., Any],
    endpoint: Any,
    attempts: int,
    operation_model: Any,
    request_dict: Any,
    response: Any = None,
    *args: Any,
    **kwargs: Any,
) -> Any:
    """Handle `Endpoint._needs_retry`. `response` is None if the connection failed."""
    if response is not None:
        http_response, _ = response
        if all(http_response.headers.get(name) == value for name, value in NO_MORE_TRIES.items()):
            return False
    return original(endpoint, attempts, operation_model, request_dict, response, *args, **kwargs)
