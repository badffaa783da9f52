"""Run LLM apps and agents over cases, score them, and learn whether a change made them better or worse."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from trialkit import scorers as scorers
    from trialkit.agents.adapters import agent as agent
    from trialkit.agents.conversation import converse as converse
    from trialkit.agents.scripts import checkpoint as checkpoint
    from trialkit.agents.tool_agent import AgentStopped as AgentStopped
    from trialkit.agents.tool_agent import tool_agent as tool_agent
    from trialkit.agents.tools.mcp_servers import mcp_server as mcp_server
    from trialkit.agents.users import simulated_user as simulated_user
    from trialkit.api.compare import compare as compare
    from trialkit.api.rescore import rescore as rescore
    from trialkit.api.run import run as run
    from trialkit.api.stored import load_run as load_run
    from trialkit.config.matrix import Matrix as Matrix
    from trialkit.datasets.source import cases as cases
    from trialkit.errors import UsageError as UsageError
    from trialkit.evals.definition import eval as eval
    from trialkit.evals.fixtures import fixture as fixture
    from trialkit.models.cached_functions.decorator import cached as cached
    from trialkit.models.cached_functions.files import cached_file as cached_file
    from trialkit.models.client import model as model
    from trialkit.models.gateway.lifecycle import gateway as gateway
    from trialkit.models.provider_errors import ContextWindowError as ContextWindowError
    from trialkit.models.provider_errors import RequestError as RequestError
    from trialkit.records.scores import Score as Score
    from trialkit.records.transcripts import Transcript as Transcript
    from trialkit.sandbox.sandbox import Sandbox as Sandbox
    from trialkit.tracing.bridge import wait as wait
    from trialkit.tracing.checks import check as check
    from trialkit.tracing.checks import metric as metric
    from trialkit.tracing.checks import require as require
    from trialkit.tracing.checks import skip as skip
    from trialkit.tracing.logs import log as log
    from trialkit.tracing.outputs import attach as attach
    from trialkit.tracing.outputs import record as record
    from trialkit.tracing.spans import span as span

# Users' production code imports this package, so each name's module is loaded only when the name is first used.
# The imports above are for type checkers and editors, and must list the same names.
_MODULE_BY_NAME = {
    "AgentStopped": "agents.tool_agent",
    "Matrix": "config.matrix",
    "Sandbox": "sandbox.sandbox",
    "Score": "records.scores",
    "Transcript": "records.transcripts",
    "UsageError": "errors",
    "agent": "agents.adapters",
    "attach": "tracing.outputs",
    "ContextWindowError": "models.provider_errors",
    "RequestError": "models.provider_errors",
    "cached": "models.cached_functions.decorator",
    "cached_file": "models.cached_functions.files",
    "cases": "datasets.source",
    "check": "tracing.checks",
    "compare": "api.compare",
    "checkpoint": "agents.scripts",
    "converse": "agents.conversation",
    "eval": "evals.definition",
    "fixture": "evals.fixtures",
    "gateway": "models.gateway.lifecycle",
    "load_run": "api.stored",
    "log": "tracing.logs",
    "mcp_server": "agents.tools.mcp_servers",
    "metric": "tracing.checks",
    "model": "models.client",
    "record": "tracing.outputs",
    "require": "tracing.checks",
    "rescore": "api.rescore",
    "run": "api.run",
    "simulated_user": "agents.users",
    "skip": "tracing.checks",
    "span": "tracing.spans",
    "tool_agent": "agents.tool_agent",
    "wait": "tracing.bridge",
}
__all__ = [*_MODULE_BY_NAME, "scorers"]


def __getattr__(name: str) -> Any:
    if name == "scorers":
        return import_module("trialkit.scorers")
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module 'trialkit' has no attribute {name!r}")
    module = import_module(f"trialkit.{_MODULE_BY_NAME[name]}")
    value = getattr(module, name)
    globals()[name] = value  # Later lookups then skip this function.
    return value


def __dir__() -> list[str]:
    return sorted(__all__)
