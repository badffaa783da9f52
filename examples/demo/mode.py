"""A config plugin: it runs the demo live if the environment names a provider, and otherwise from its recordings."""

import os
import sys

RECORDED = {"OPENAI_BASE_URL": "http://127.0.0.1:8080/v1", "OPENAI_API_KEY": "unused", "DEMO_MODEL": "smollm2-135m"}


def live_or_replayed(config):
    url, key = os.environ.get("OPENAI_BASE_URL"), os.environ.get("OPENAI_API_KEY")
    if not (url or key):
        print(
            "Replaying recorded replies of SmolLM2-135M, a very small local model, to model-labelled cases.\n"
            "Nothing leaves this machine. To run live, set OPENAI_BASE_URL or OPENAI_API_KEY.\n",
            file=sys.stderr,
        )
        return config | {"cache": "only", "env": RECORDED}
    model = os.environ.get("DEMO_MODEL") or (RECORDED["DEMO_MODEL"] if url else "gpt-4.1-mini")
    print(
        f"Calling {model} live, at {'OPENAI_BASE_URL' if url else 'OpenAI'}. DEMO_MODEL names another.\n",
        file=sys.stderr,
    )
    env = {"OPENAI_BASE_URL": url or "https://api.openai.com/v1", "OPENAI_API_KEY": key or "unused"}
    return config | {"env": env | {"DEMO_MODEL": model}}
