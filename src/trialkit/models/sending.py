"""Send a request that trialkit has built, for `tk.model` or the gateway, with the endpoint's credentials."""

import asyncio
import sys
from collections import defaultdict
from contextlib import nullcontext
from contextvars import Context
from importlib import import_module
from threading import Lock
from typing import Any

import msgspec
from msgspec.structs import replace

from trialkit.errors import Halted
from trialkit.masking.secrets import Secrets
from trialkit.models.clouds.cloud import Cloud
from trialkit.models.exchange import Request, Response, Send
from trialkit.models.providers import Endpoint
from trialkit.system.installation import install_command
from trialkit.tracing.state import CURRENT_STEP, TRACED
from trialkit.values.text import truncate

_TRANSPORT_MODULE = "trialkit.models.transport"

_sign_in_locks: defaultdict[Cloud, Lock] = defaultdict(Lock)
"""With these, calls that start together share one sign-in."""


def make_sender(endpoint: Endpoint, request: Request) -> Send:
    """Return the function that sends a request. Credentials are looked for only then, so a replay needs none."""

    async def send(content: bytes) -> Response:
        response = await _post(endpoint, replace(request, content=content))
        if _asks_for_max_completion_tokens(request, response):
            body = msgspec.json.decode(content)
            body["max_completion_tokens"] = body.pop("max_tokens")
            response = await _post(endpoint, replace(request, content=msgspec.json.encode(body)))
        return response

    return send


async def _post(endpoint: Endpoint, request: Request) -> Response:
    cloud = endpoint.provider.cloud
    if not request.secrets:
        has_own_key = endpoint.alias is not None and bool(endpoint.alias.key_env)
        if cloud is not None and not has_own_key:
            return await _post_to_cloud(cloud, request)
        if endpoint.hosted or has_own_key:
            raise Halted(f"{endpoint.model} needs a key: set {endpoint.key_envs[0]}, in the environment or in .env")
    response: Response = await import_transport().post(request.url, request.headers, request.content)
    return response


async def _post_to_cloud(cloud: Cloud, request: Request) -> Response:
    """Each attempt is authorized afresh, because signatures and tokens expire."""
    lock = _sign_in_locks[cloud]
    headers = await asyncio.to_thread(Context().run, _authorize, cloud, lock, request)
    response: Response = await import_transport().post(request.url, headers, request.content)
    if response.status < 300 or not isinstance(response.body, bytes):
        return response

    # An error may quote the token, which the run does not know and so would not mask.
    secrets = Secrets({})
    for secret in replace(request, headers=headers).secrets:
        secrets.add(secret)
    return replace(response, body=secrets.mask_bytes(response.body))


def _authorize(cloud: Cloud, lock: Lock, request: Request) -> dict[str, str]:
    TRACED.set(True)  # The library's own requests hold credentials, and must not be captured.
    try:
        with lock:
            return cloud.authorize(request.url, request.headers, request.content)
    except ImportError as error:
        raise Halted(f"{request.model} needs the package {error.name}: {install_command(cloud.extra)}") from None
    except Exception as error:  # The libraries share no base class for their errors.
        problem = truncate(" ".join(str(error).split()), 400).rstrip(".")
        raise Halted(f"{request.model} needs credentials: {problem}. {cloud.sign_in_hint}") from None


def _asks_for_max_completion_tokens(request: Request, response: Response) -> bool:
    """OpenAI's reasoning models refuse `max_tokens`, and behind a proxy only the refusal shows that it is one."""
    if response.status != 400 or not isinstance(response.body, bytes) or "max_tokens" not in request.body:
        return False
    return b"'max_completion_tokens' instead" in response.body


def import_transport() -> Any:
    """Import the HTTP transport on first use. aiohttp is slow to import, and a run from the cache never needs it."""
    module = sys.modules.get(_TRANSPORT_MODULE)
    if hasattr(module, "post"):  # False while another thread is still importing it.
        return module
    step = CURRENT_STEP.get()
    with step.paused() if step else nullcontext():  # The import does not count towards the trial's time.
        return import_module(_TRANSPORT_MODULE)
