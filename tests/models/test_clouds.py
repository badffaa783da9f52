"""`tk.model` and the gateway on Azure, Bedrock and Vertex AI, with each cloud's real library for credentials."""

import json
import os
import sys
from dataclasses import dataclass

import httpx
import msgspec
import pytest
from aiohttp import web
from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import Credentials
from botocore.session import get_session
from botocore.validate import validate_parameters
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from support.calls import calls
from support.provider import Fail, Raw, Say

import trialkit as tk
from trialkit.errors import Halted, UsageError
from trialkit.models.clouds.google import Google
from trialkit.models.providers import provider_name_at, resolve_endpoint
from trialkit.models.wires.aws_event_stream import CONTENT_TYPE, encode_frame

TOKEN = "a-token-that-is-private-1234"


@dataclass
class Verdict:
    wet: bool


def weather(city: str):
    """Return a city's weather."""


def whole(body):
    return Raw(json.dumps(body).encode())


def converse(*blocks):
    usage = {"inputTokens": 1000, "outputTokens": 100}
    return whole({"output": {"message": {"content": blocks}}, "stopReason": "end_turn", "usage": usage})


def gemini(*parts, **fields):
    candidate = {"content": {"parts": parts}, "finishReason": "STOP"} | fields
    return {"candidates": [candidate], "usageMetadata": {"promptTokenCount": 1000, "candidatesTokenCount": 100}}


@pytest.fixture(autouse=True)
def accounts(provider, monkeypatch, tmp_path):
    """Point every cloud at the loopback server, and leave each library nowhere else to look for credentials."""
    for name in list(os.environ):
        if name.startswith(("AWS_", "AZURE_", "GOOGLE_")):
            monkeypatch.delenv(name)
    variables = {
        "AWS_ENDPOINT_URL_BEDROCK_RUNTIME": provider.url,
        "AWS_REGION": "eu-west-1",
        "AWS_ACCESS_KEY_ID": "AKIADUMMY",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": tmp_path / "none",
        "AWS_SHARED_CREDENTIALS_FILE": tmp_path / "none",
        "AZURE_OPENAI_ENDPOINT": provider.url,
        "AZURE_TOKEN_CREDENTIALS": "EnvironmentCredential",
        "GOOGLE_VERTEX_BASE_URL": provider.url,
        "GOOGLE_CLOUD_PROJECT": "shop",
        "GOOGLE_APPLICATION_CREDENTIALS": tmp_path / "google.json",
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, str(value))


@pytest.fixture
def google_token(monkeypatch):
    monkeypatch.setattr(Google, "authorize", lambda self, url, headers, content: dict(headers))


@pytest.mark.parametrize("model", ["us.amazon.nova-micro-v1:0", "arn:aws:bedrock:eu-west-1:1:inference-profile/a.b"])
async def test_bedrock_requests_are_signed_and_a_replay_needs_no_credentials(provider, new_run, monkeypatch, model):
    provider.script(Fail(503), converse({"text": "Hi"}))
    for cached in (False, True):
        with new_run(cache="use").trial():
            reply = await tk.model(f"bedrock/{model}").chat("hello")
        assert (reply.text, reply.call.model, reply.call.cached) == ("Hi", model, cached)
        monkeypatch.delenv("AWS_ACCESS_KEY_ID", raising=False)

    seen = provider.requests[-1]
    headers = {name: seen.headers[name] for name in ("content-type", "x-amz-date")}
    received = AWSRequest("POST", provider.url + seen.path, headers, msgspec.json.encode(seen.body))
    received.context["timestamp"] = headers["x-amz-date"]
    signer = SigV4Auth(Credentials("AKIADUMMY", "dummy"), "bedrock", "eu-west-1")
    signature = signer.signature(signer.string_to_sign(received, signer.canonical_request(received)), received)
    assert seen.headers["authorization"].endswith(f"Signature={signature}")


@pytest.mark.slow
async def test_a_bedrock_conversation_fits_the_sdks_description_of_converse(provider):
    thought = {"reasoningContent": {"reasoningText": {"text": "Hmm", "signature": "signed"}}}
    call = {"toolUse": {"toolUseId": "1", "name": "weather", "input": {"city": "Oslo"}}}
    provider.script(converse(thought, call), converse({"text": '{"wet": true}'}))
    model = tk.model("bedrock/m", temperature=0, top_k=5, stop="END", max_tokens=9, reasoning_effort="low")
    first = await model.chat("Wet?", system="Be brief.", tools=[weather], images=b"\x89PNG", tool_choice="required")
    result = {"role": "tool", "tool_call_id": first.tool_calls[0].id, "content": "rain"}
    second = await model.chat(["Wet?", first, result, "Well?"], tools=[weather], schema=Verdict)

    assert second.parsed == Verdict(wet=True)
    shape = get_session().get_service_model("bedrock-runtime").operation_model("Converse").input_shape
    for seen in provider.requests:
        validate_parameters(seen.body | {"modelId": "m"}, shape)
    body = provider.requests[1].body
    assert [message["role"] for message in body["messages"]] == ["user", "assistant", "user"]
    assert body["messages"][1]["content"] == [thought, call]
    assert body["inferenceConfig"] == {"maxTokens": 9, "temperature": 0, "stopSequences": ["END"]}
    assert body["additionalModelRequestFields"] == {"top_k": 5}


@pytest.mark.slow
async def test_vertex_signs_in_once_and_its_token_is_not_stored(provider, new_run, tmp_path, unused_tcp_port):
    sign_ins = []

    async def issue_token(request):
        sign_ins.append(request)
        return web.json_response({"access_token": TOKEN, "expires_in": 3600})

    app = web.Application()
    app.router.add_post("/token", issue_token)
    token_server = web.AppRunner(app)
    await token_server.setup()
    await web.TCPSite(token_server, "127.0.0.1", unused_tcp_port).start()
    key = rsa.generate_private_key(65537, 2048).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    account = {"type": "service_account", "project_id": "shop", "client_email": "a@shop.test"}
    account |= {"private_key": key.decode(), "token_uri": f"http://127.0.0.1:{unused_tcp_port}/token"}
    (tmp_path / "google.json").write_text(json.dumps(account))

    claude = {"content": [{"type": "text", "text": "Hello"}], "stop_reason": "end_turn"}
    provider.script(whole(gemini({"text": "Hi"})), whole(claude), Fail(400, f"bad request with {TOKEN}"))
    with new_run().trial() as step:
        assert (await tk.model("vertex/gemini-2.5-flash").chat("hello")).text == "Hi"
        assert (await tk.model("vertex/claude-sonnet-4-5@20250929").chat("hello")).text == "Hello"
        with pytest.raises(tk.RequestError, match="masked"):
            await tk.model("vertex/gemini-2.5-flash").chat("hello")
    await token_server.cleanup()

    publishers = "/v1/projects/shop/locations/global/publishers"
    assert [seen.path for seen in provider.requests[:2]] == [
        f"{publishers}/google/models/gemini-2.5-flash:generateContent",
        f"{publishers}/anthropic/models/claude-sonnet-4-5@20250929:rawPredict",
    ]
    assert {seen.headers["authorization"] for seen in provider.requests} == {f"Bearer {TOKEN}"}
    assert len(sign_ins) == 1
    assert len(step.trial_state.spans) == 3 and TOKEN not in repr(step.trial_state.spans)


async def test_a_gemini_conversation_keeps_signatures_and_answers_calls_in_order(provider, google_token):
    asked = [{"functionCall": {"name": name, "args": {}}, "thoughtSignature": "c2ln"} for name in ("weather", "time")]
    logprobs = {"chosenCandidates": [{"token": "{"}], "topCandidates": [{"candidates": [{"logProbability": -2.0}]}]}
    answer = gemini({"text": '{"wet": true}'}, logprobsResult=logprobs)
    provider.script(whole(gemini(*asked)), Raw(f"data: {json.dumps(answer)}\r\n\r\n".encode(), stream=True))
    model = tk.model("vertex/gemini-2.5-flash", temperature=0, max_tokens=9, reasoning_effort="low")
    first = await model.chat("Wet?", system="Be brief.", tools=[weather])
    results = [{"role": "tool", "tool_call_id": call.id, "content": "rain"} for call in first.tool_calls]
    second = await model.chat(["Wet?", first, *results], schema=Verdict, stream=True, logprobs=True, top_logprobs=1)

    assert second.parsed == Verdict(wet=True)
    assert [(each.token, each.logprob, each.top_logprobs[0].logprob) for each in second.logprobs] == [("{", 0, -2)]
    seen = provider.requests[1]
    assert seen.path.endswith(":streamGenerateContent?alt=sse")
    assert set(seen.body) == {"contents", "generationConfig"}
    _, model_turn, results_turn = seen.body["contents"]
    assert model_turn["parts"] == asked
    assert [part["functionResponse"]["name"] for part in results_turn["parts"]] == ["weather", "time"]
    config = seen.body["generationConfig"]
    assert (config["maxOutputTokens"], config["temperature"], config["responseLogprobs"]) == (9, 0, True)
    assert config["thinkingConfig"] == {"thinkingBudget": 1024}


async def test_azure_takes_a_key_and_max_completion_tokens(provider, monkeypatch):
    monkeypatch.setenv("AZURE_OPENAI_API_KEY", "dummy")
    await tk.model("azure/prod").chat("hello", max_tokens=9)
    [seen] = provider.requests
    assert (seen.path, seen.headers["api-key"]) == ("/openai/v1/chat/completions", "dummy")
    assert (seen.body["model"], seen.body["max_completion_tokens"], seen.body.get("max_tokens")) == ("prod", 9, None)


@pytest.mark.slow
async def test_without_a_key_azure_identity_gets_a_token(provider, monkeypatch, tmp_path):
    command = tmp_path / "az"
    command.write_text(f"#!/bin/sh\necho '{json.dumps({'accessToken': TOKEN, 'expires_on': 4_000_000_000})}'\n")
    command.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("AZURE_TOKEN_CREDENTIALS", "AzureCliCredential")
    await tk.model("azure/prod").chat("hello")
    assert provider.requests[0].headers["authorization"] == f"Bearer {TOKEN}"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "fix"), [("bedrock/m", "AWS_PROFILE"), ("azure/m", "az login"), ("vertex/m", "gcloud")]
)
async def test_missing_credentials_stop_the_run_with_the_fix(provider, monkeypatch, name, fix):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    with pytest.raises(Halted, match=f"needs credentials.*{fix}"):
        await tk.model(name).chat("hello")
    assert not provider.requests


async def test_a_missing_library_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "botocore.auth", None)
    with pytest.raises(Halted, match=r"pip install .*\[bedrock\]"):
        await tk.model("bedrock/m").chat("hello")


@pytest.mark.parametrize(
    ("name", "variable"), [("azure/m", "AZURE_OPENAI_ENDPOINT"), ("vertex/m", "GOOGLE_CLOUD_PROJECT")]
)
def test_a_missing_setting_is_named(monkeypatch, name, variable):
    monkeypatch.delenv(variable)
    with pytest.raises(UsageError, match=variable):
        resolve_endpoint(name, {})


def test_the_default_urls_follow_the_region(monkeypatch):
    monkeypatch.delenv("AWS_ENDPOINT_URL_BEDROCK_RUNTIME")
    monkeypatch.delenv("GOOGLE_VERTEX_BASE_URL")
    monkeypatch.setenv("GOOGLE_CLOUD_LOCATION", "us-east5")
    urls = {cloud: resolve_endpoint(f"{cloud}/m", {}).url for cloud in ("bedrock", "vertex")}
    assert urls == {
        "bedrock": "https://bedrock-runtime.eu-west-1.amazonaws.com",
        "vertex": "https://us-east5-aiplatform.googleapis.com/v1/projects/shop/locations/us-east5",
    }
    assert [provider_name_at(url) for url in urls.values()] == list(urls)


@pytest.mark.slow
async def test_a_budget_prices_an_azure_deployment_by_its_reply(provider, new_run, monkeypatch):
    def reply_from(model):
        choices = [{"message": {"content": "Hi"}, "finish_reason": "stop"}]
        return whole({"model": model, "choices": choices, "usage": {"prompt_tokens": 1000, "completion_tokens": 100}})

    monkeypatch.setenv("AZURE_OPENAI_API_KEY", "dummy")
    provider.script(reply_from("gpt-5-mini-2025-08-07"), reply_from("unheard-of"), Say("never sent"))
    with new_run(priced=True, budget=1).trial() as step:
        url = f"{provider.url}/openai/deployments/prod/chat/completions?api-version=1"
        httpx.post(url, json={"messages": [{"role": "user", "content": "hello"}]})
        assert calls(step)[0].cost.usd == pytest.approx(0.00045)
        await tk.model("azure/custom").chat("hello")
        with pytest.raises(Halted, match="price of"):
            await tk.model("azure/custom").chat("hello")
    assert len(provider.requests) == 2


@pytest.mark.parametrize("cloud", ["bedrock", "gemini"])
async def test_the_gateway_keeps_streaming_that_the_url_chose(provider, new_run, monkeypatch, cloud):
    if cloud == "bedrock":
        path, body = "/model/theirs/converse-stream", {"messages": []}
        stream = encode_frame({":event-type": "messageStop"}, b'{"stopReason": "end_turn"}')
        provider.script(Raw(stream, headers={"content-type": CONTENT_TYPE}))
    else:
        monkeypatch.setenv("GEMINI_BASE_URL", f"{provider.url}/v1beta/openai")
        monkeypatch.setenv("GEMINI_API_KEY", "dummy")
        path, body = "/v1beta/models/theirs:streamGenerateContent?alt=sse", {"contents": []}
        stream = f"data: {json.dumps(gemini({'text': 'Hi'}))}\n\n".encode()
        provider.script(Raw(stream, stream=True))

    with new_run().trial() as step:
        async with tk.gateway(f"{cloud}/ours") as env, httpx.AsyncClient(verify=False) as client:
            headers = {"x-goog-api-key": env["OPENAI_API_KEY"]}
            response = await client.post(env["ANTHROPIC_BASE_URL"] + path, json=body, headers=headers)
    assert response.content == stream
    [seen] = provider.requests
    assert (seen.path, seen.body) == (path.replace("theirs", "ours"), body)
    assert seen.headers["authorization" if cloud == "bedrock" else "x-goog-api-key"].startswith(("AWS4", "dummy"))
    assert [call.finish_reason for call in calls(step)] == ["stop"]


@pytest.mark.parametrize(
    ("name", "path_end", "field", "reply"),
    [
        ("bedrock/amazon.titan-embed-text-v2:0", "/invoke", "inputText", {"embedding": [0.5]}),
        ("bedrock/cohere.embed-v4:0", "/invoke", "texts", {"embeddings": {"float": [[0.5]]}}),
        ("vertex/text-embedding-005", ":predict", "instances", {"predictions": [{"embeddings": {"values": [0.5]}}]}),
        ("vertex/gemini-embedding-2", ":embedContent", "content", {"embedding": {"values": [0.5]}}),
    ],
)
async def test_the_clouds_embed_text(provider, google_token, name, path_end, field, reply):
    provider.answer = lambda seen: whole(reply)
    assert await tk.model(name).embed(["a", "b"]) == [[0.5], [0.5]]
    assert all(seen.path.endswith(path_end) and field in seen.body for seen in provider.requests)
