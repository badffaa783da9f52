"""`python -m conformance.run_agents FILE [LIBRARY...]`: run each agent under trialkit, and write what happened as JSON.

The libraries are slow to import and change global state, so they share this one process, apart from the other tests.
Run it in an empty folder, which gets the store and the cache.
"""

import gc
import inspect
import json
import os
import sys
from pathlib import Path

import msgspec
from conformance import agents, server
from conformance.scenario import BUDGET_USD, LIBRARIES
from support.provider import Provider

import trialkit as tk

# No telemetry, no search for credentials, and no download of price lists or tokenizers.
OFFLINE_ENVIRONMENT = {
    "AWS_CONFIG_FILE": "none",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_SHARED_CREDENTIALS_FILE": "none",
    "DO_NOT_TRACK": "1",
    "DSPY_CACHEDIR": "dspy-cache",
    "HF_HUB_OFFLINE": "1",
    "LANGSMITH_TRACING": "false",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_MODE": "PRODUCTION",  # Otherwise it looks for a .env file.
    "NO_GCE_CHECK": "true",
    "NO_PROXY": "*",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
}

other_hosts = []
"""The hosts, other than the loopback server, that any library tried to reach."""


def refuse_other_hosts(event, arguments):
    if event == "socket.getaddrinfo":
        host = arguments[0]
    elif event == "socket.connect" and isinstance(arguments[1], tuple):
        host = arguments[1][0]
    else:
        return
    if host not in ("127.0.0.1", b"127.0.0.1"):
        other_hosts.append(str(host))
        raise OSError(f"the conformance suite may not reach {host}")


def run_agent(provider, library, stream, **options):
    """Run one trial of an agent, and return what trialkit and the server saw."""
    function_name, model = LIBRARIES[library]
    agent = getattr(agents, function_name)
    url = provider.url

    def call():
        return agent(url, model, stream)

    async def call_async():
        return await agent(url, model, stream)

    evaluation = tk.eval(name=function_name)(call_async if inspect.iscoroutinefunction(agent) else call)
    spans = []

    @evaluation.score
    def used_the_tool(trial):
        spans.extend(msgspec.to_builtins(span) for span in trial.spans if span.kind in ("model", "http"))
        return tk.scorers.tool_called(trial, "get_weather")

    provider.requests.clear()
    run = tk.run(evaluation, **options)
    gc.freeze()  # Otherwise later runs spend much of their time collecting garbage among the imported libraries.
    return {
        "exit_code": run.exit_code,
        "reasons": run.reasons,
        "trials": list(run.trials()),
        "spans": spans,
        "requests": len(provider.requests),
    }


def main(output_file, *libraries):
    os.environ.update(OFFLINE_ENVIRONMENT)
    gc.disable()
    sys.addaudithook(refuse_other_hosts)
    provider = Provider()
    provider.answer = server.answer

    results = {}
    for library in libraries or LIBRARIES:
        results[library] = {}
        for mode, stream in [("whole", False), ("streamed", True)]:
            # Several agents send the very same requests, and must not replay each other's.
            cache = {"cache": "use", "cache_dir": f"cache/{LIBRARIES[library][0]}"}
            results[library][mode] = {
                "first": run_agent(provider, library, stream, **cache),
                "second": run_agent(provider, library, stream, **cache),
                "budgeted": run_agent(provider, library, stream, cache="off", budget=BUDGET_USD),
            }
    provider.stop()
    Path(output_file).write_text(json.dumps({"libraries": results, "other_hosts": other_hosts}, default=str))


if __name__ == "__main__":
    main(*sys.argv[1:])
