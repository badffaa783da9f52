"""trialkit relies on some private parts of other libraries. If a new version changes one, a test here names it."""

import inspect
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from importlib import import_module
from multiprocessing.pool import ThreadPool
from pkgutil import resolve_name

import aiohttp
import httpx
import httpx2
import pytest
from opentelemetry import trace
from opentelemetry.sdk import trace as sdk

from trialkit.instrument.http.registry import HOOKS
from trialkit.instrument.threads import THREAD_POOL_SUBMIT_METHODS


def parameter_names(function):
    """The names of the parameters that can be given by position."""
    parameters = inspect.signature(function).parameters.values()
    return [each.name for each in parameters if each.kind in (each.POSITIONAL_ONLY, each.POSITIONAL_OR_KEYWORD)]


def is_installed(module):
    try:
        import_module(module)
    except ModuleNotFoundError:
        return False
    return True


# The aiohttp transports for httpx are optional, and only some versions of the SDKs have a copy of their own.
INSTALLED_HOOKS = [hook for hook in HOOKS if "httpx_aiohttp" not in hook.module or is_installed(hook.module)]
# DSPy is slow to import, so its hooks are left to tests/conformance.
INSTALLED_HOOKS = [hook for hook in INSTALLED_HOOKS if not hook.module.startswith("dspy.")]


@pytest.mark.parametrize("hook", INSTALLED_HOOKS, ids=lambda hook: f"{hook.module}.{hook.method}")
def test_each_http_handler_matches_the_method_that_it_replaces(hook):
    method = resolve_name(f"{hook.module}:{hook.class_name}.{hook.method}")
    handler = resolve_name(hook.handler)
    handled = parameter_names(handler)[3:]  # After the module, the original method and `self`.
    assert parameter_names(method)[1 : 1 + len(handled)] == handled
    assert inspect.iscoroutinefunction(handler) == inspect.iscoroutinefunction(method)


def test_aiohttp_transports_name_their_httpx_package():
    modules = [import_module(hook.module) for hook in INSTALLED_HOOKS if "httpx_aiohttp" in hook.module]
    assert modules
    assert all(module.httpx in (httpx, httpx2) for module in modules)


@pytest.mark.parametrize("library", [httpx, httpx2])
def test_httpx_keeps_the_timing_that_a_transport_sets(library):
    def respond(request):
        response = library.Response(200, content=b"read already")
        response.elapsed = timedelta(seconds=7)
        return response

    with library.Client(transport=library.MockTransport(respond)) as client:
        assert client.get("http://127.0.0.1/").elapsed == timedelta(seconds=7)


async def test_aiohttp_sends_through_request_and_resolves_urls_with_build_url(monkeypatch):
    seen = []

    async def request(session, method, url, **options):
        seen.append((method, str(session._build_url(url)), options["json"]))

    monkeypatch.setattr(aiohttp.ClientSession, "_request", request)
    async with aiohttp.ClientSession("http://127.0.0.1") as session:
        await session.post("/chat", json={"a": 1})
    assert seen == [("POST", "http://127.0.0.1/chat", {"a": 1})]


def test_a_proxy_tracer_asks_its_tracer_property_for_each_span(monkeypatch):
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", None)
    proxy = trace.ProxyTracer("app")
    assert trace.ProxyTracer._tracer.fget(proxy) is proxy._noop_tracer

    real_tracer = sdk.TracerProvider().get_tracer("app")
    monkeypatch.setattr(trace.ProxyTracer, "_tracer", property(lambda proxy: real_tracer))
    assert proxy.start_span("one").is_recording()
    with proxy.start_as_current_span("two") as span:
        assert span.is_recording()


def test_sdk_spans_start_and_end_through_the_methods_that_are_patched():
    assert parameter_names(sdk.Span.start) == ["self", "start_time", "parent_context"]
    assert parameter_names(sdk.Span.end) == ["self", "end_time"]
    span_class = type(sdk.TracerProvider().get_tracer("app").start_span("one"))
    assert (span_class.start, span_class.end) == (sdk.Span.start, sdk.Span.end)


def test_an_executor_keeps_its_thread_name_prefix():
    with ThreadPoolExecutor(1, thread_name_prefix="trialkit-test") as pool:
        assert pool._thread_name_prefix == "trialkit-test"


def test_a_thread_calls_a_run_attribute_of_its_instance():
    ran = threading.Event()
    thread = threading.Thread()
    vars(thread)["run"] = ran.set
    thread.start()
    thread.join()
    assert ran.is_set()


@pytest.mark.parametrize(
    "method", [name for name, value in vars(ThreadPool.__base__).items() if name[0] != "_" and callable(value)]
)
def test_every_job_of_a_thread_pool_goes_through_a_patched_method(monkeypatch, method):
    class Submitted(Exception):
        pass

    def submit(pool, function, *args, **kwargs):
        raise Submitted(function)

    if "func" not in parameter_names(getattr(ThreadPool, method)):
        assert method in ("Process", "close", "terminate", "join")
        return
    for name in THREAD_POOL_SUBMIT_METHODS:
        assert parameter_names(getattr(ThreadPool, name))[1] == "func"
        monkeypatch.setattr(ThreadPool, name, submit)
    with ThreadPool(1) as pool, pytest.raises(Submitted) as submitted:
        getattr(pool, method)(str, [(1,)])
    assert submitted.value.args == (str,)
