"""Runs the same configs through the real promptfoo and through trialkit, against one scripted server."""

import json
import os
import re
import shutil
import subprocess
import time
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pytest
from support.provider import Fail, Raw, Say

ROOT = Path(__file__).parents[2]
CONFIGS = Path(__file__).with_name("configs")
COMPARED_HEADERS = ("authorization", "x-api-key", "x-goog-api-key", "api-key", "x-word")
KEYS = ("OPENAI", "ANTHROPIC", "GOOGLE", "GROQ", "MISTRAL", "AZURE", "DEEPSEEK", "TOGETHER", "CEREBRAS", "LITELLM")


def strings_in(data):
    if isinstance(data, dict):
        data = list(data.values())
    if isinstance(data, list):
        return [text for item in data for text in strings_in(item)]
    return [data] if isinstance(data, str) else []


def scripted_verdict(seen):
    """Return what a judge is told to say, between « and », or None if the request is not a judge's."""
    found = re.findall("«(.*?)»", "\n".join(strings_in(seen.body)), re.DOTALL)
    return found[-1] if found and "embeddings" not in seen.path else None


def answer(seen):
    """A judge says what it is told to, and everything else answers with the question in capitals."""
    url = urlsplit(seen.path)
    if url.path == "/app":
        question = str(seen.body.get("question") or parse_qs(url.query)["question"][0])
        if "slow" in question:
            time.sleep(0.2)
        return as_json({"answers": [{"text": question.upper()}]})
    if url.path == "/api/generate":
        return as_json({"response": seen.body["prompt"].upper(), "done": True})
    if url.path == "/api/chat":
        return as_json({"message": {"role": "assistant", "content": seen.text.upper()}, "done": True})
    if url.path.endswith(":generateContent"):
        content = {"role": "model", "parts": [{"text": seen.body["contents"][-1]["parts"][-1]["text"].upper()}]}
        usage = {"promptTokenCount": 10, "candidatesTokenCount": 5, "totalTokenCount": 15}
        return as_json({"candidates": [{"content": content, "finishReason": "STOP"}], "usageMetadata": usage})

    verdict = scripted_verdict(seen)
    if verdict == "HTTP 400":
        return Fail(400)
    return Say(verdict or seen.text.upper(), delay=0.2 if "slow" in seen.text else 0)


def as_json(body):
    return Raw(json.dumps(body).encode())


def take_requests(server):
    """Return the requests so far, in a form to compare. The default prompts of judges are each tool's own words."""
    requests = set()
    for seen in server.requests:
        body = {name: value for name, value in seen.body.items() if value is not None}
        if scripted_verdict(seen) and body["model"] != "own-judge":
            body = body | {"messages": scripted_verdict(seen)}
        url = urlsplit(seen.path)
        headers = {name: value for name, value in seen.headers.items() if name in COMPARED_HEADERS}
        requests.add(json.dumps([url.path, parse_qs(url.query), headers, body], sort_keys=True))
    server.requests.clear()
    return requests


def read_trials(project):
    """Return the last run's trials in order. The tools name prompts differently, so outputs tell them apart."""
    trials = [trial for trial in project.trials() if trial["status"] != "skipped"]
    return sorted(trials, key=lambda trial: (*identify(trial), str(trial["output"])))


def identify(trial):
    return trial["case"], trial["variant"]["provider"]


@pytest.mark.parametrize("name", sorted(folder.name for folder in CONFIGS.iterdir()))
def test_trialkit_sends_the_same_requests_and_gives_the_same_verdicts(project, provider, name):
    if not (ROOT / ".tools/promptfoo").exists():
        pytest.skip("needs promptfoo: run .ci/promptfoo/install")
    shutil.copytree(CONFIGS / name, project.root, dirs_exist_ok=True)
    provider.answer = answer
    project.env = provider.env | {f"{key}_API_KEY": f"dummy-{key.lower()}" for key in KEYS}
    project.env |= {"SERVER": provider.url, "OLLAMA_BASE_URL": provider.url, "SHOP": "the shop"}

    command = [ROOT / ".ci/promptfoo/run", "eval", "--no-cache", "--no-table", "-o", "promptfoo.json"]
    env = project.env | {"PATH": os.environ["PATH"], "HOME": str(project.root)}
    done = subprocess.run(command, cwd=project.root, env=env, capture_output=True, text=True)
    assert done.returncode == 100, done.stdout + done.stderr  # Some tests fail on purpose.
    their_requests = take_requests(provider)
    project.cli("import", "promptfoo.json", code=0)
    theirs = read_trials(project)

    done = project.cli("run", "promptfooconfig.yaml", "--cache", "off")
    assert done.returncode in (1, 3), done.stdout + done.stderr
    ours = read_trials(project)

    assert list(map(identify, ours)) == list(map(identify, theirs))
    assert {trial["status"] for trial in ours} >= {"passed", "failed"}

    our_requests = take_requests(provider)
    differences = [f"only trialkit sent {request}" for request in sorted(our_requests - their_requests)]
    differences += [f"only promptfoo sent {request}" for request in sorted(their_requests - our_requests)]
    for pair in zip(ours, theirs, strict=True):
        differences += compare(*pair)
    if differences:
        pytest.fail("\n".join(differences))


def compare(ours, theirs):
    description = ours["fields"].get("description", "")
    label = f"{description or ours['case']} {ours['variant']}"
    intended = description.partition(" ")[0]
    if intended in ("passed", "failed", "errored") and ours["status"] != intended:
        yield f"{label}: {ours['status']}"

    # Where trialkit gives no verdict, promptfoo may count a failure.
    if intended == "errored" and theirs["status"] == "failed":
        return
    if ours["status"] != theirs["status"]:
        yield f"{label}: {ours['status']} in trialkit, and {theirs['status']} in promptfoo"
    if ours["status"] == "errored":
        return
    if ours["output"] != theirs["output"]:
        yield f"{label}: the output is {ours['output']!r}, and {theirs['output']!r} in promptfoo"
    for measure, score in theirs["scores"].items():
        if ours["scores"].get(measure) != pytest.approx(score):
            yield f"{label}: {measure} is {ours['scores'].get(measure)}, and {score} in promptfoo"
