"""Providers that are the user's own app: at a URL, or in a script."""

import json
import sys

import pytest
from support.provider import Raw

from trialkit.evals.loading import load_evals
from trialkit.models.providers import is_provider_url

QUESTION = 'a "b"\n& c'


def ask(configs, provider, options, code=0):
    written = {"id": "http", "config": {"url": f"{provider.url}/app", "method": "POST", "body": {"a": 1}} | options}
    test = {"vars": {"prompt": QUESTION, "items": [1]}}
    return configs.answer({"providers": [written], "tests": [test]}, code=code)[0]


@pytest.mark.parametrize(
    "options",
    [
        {"body": {"q": "{{prompt}}", "items": "{{items | dump}}"}},
        {
            "body": '{"q": "{{prompt}}"{% if items %}, "items": [1]{% endif %}}',
            "headers": {"Content-Type": "application/json"},
        },
        {"request": 'POST /app HTTP/1.1\nHost: HOST\n\n{"q": "{{prompt}}", "items": [1]}'},
    ],
)
def test_each_form_of_body_is_valid_json(configs, provider, options):
    options = json.loads(json.dumps(options).replace("HOST", provider.url.removeprefix("http://")))
    provider.script(Raw(b'{"answers": [{"text": "ok"}]}'))
    assert ask(configs, provider, options | {"transformResponse": "json.answers[0].text"})["output"] == "ok"
    assert provider.requests[0].body == {"q": QUESTION, "items": [1]}


def test_query_parameters_and_credentials_are_encoded(configs, provider):
    options = {
        "method": "GET",
        "queryParams": {"q": "{{prompt}}"},
        "auth": {"type": "basic", "username": "u", "password": "p"},
    }
    ask(configs, provider, options)
    assert provider.requests[0].path == "/app?q=a+%22b%22%0A%26+c"
    assert provider.requests[0].headers["authorization"] == "Basic dTpw"


@pytest.mark.parametrize(
    ("status", "options", "ending"),
    [
        (500, {}, "errored"),
        (404, {}, "errored"),
        (503, {"maxRetries": 0}, "errored"),
        (403, {}, "errored"),
        (422, {}, "errored"),
        (500, {"validateStatus": "status"}, "passed"),
        (200, {"transformResponse": "json.absent"}, "errored"),
        (200, {"transformResponse": "({output: json.absent})"}, "errored"),
    ],
)
def test_an_error_page_is_not_an_answer(configs, provider, status, options, ending):
    provider.answer = lambda seen: Raw(b'{"detail": "no"}', status)
    assert ask(configs, provider, options, code=None)["status"] == ending


@pytest.mark.parametrize(
    ("returned", "output", "error"),
    [
        ("{'output': [prompt, options['config']['a'], context['vars']['n']]}", ["hi", 1, 2], ""),
        ("{'output': 'sorry', 'error': 'it broke'}", None, "it broke"),
        ("prompt", None, 'gave no "output"'),
    ],
)
def test_a_python_provider_returns_an_output_or_an_error(configs, returned, output, error):
    configs.write("app.py", f"def call_api(prompt, options, context):\n    return {returned}")
    config = {"providers": [{"id": "file://app.py", "config": {"a": 1}}], "tests": [{"vars": {"prompt": "hi", "n": 2}}]}
    (trial,) = configs.answer(config, code=3 if error else 0)
    assert trial["output"] == output
    assert error in str(trial["error"])


def test_a_python_provider_gets_the_configs_env_and_keeps_its_limits(configs):
    script = """
        import time
        running = []

        def call_api(prompt, options, context):
            running.append(prompt)
            time.sleep(0.5 if prompt == "slow" else 0.01)
            return {"output": f"{options['env']['WHO']} {running.pop()} {len(running)}"}
    """
    configs.write("app.py", script)
    providers = [{"id": "file://app.py", "config": {"workers": 1, "timeout": 400}}]
    tests = [{"vars": {"prompt": ["a", "b", "slow"]}}]
    trials = configs.answer({"env": {"WHO": "me"}, "providers": providers, "tests": tests}, code=3)
    assert [trial["output"] for trial in trials] == ["me a 0", "me b 0", None]


@pytest.mark.parametrize(
    ("module", "start", "interpreter"),
    [
        ("beside_script", "import beside_script", ""),
        ("on_added_path", "sys.path.append(__file__[:-6] + 'lib'); import on_added_path", ""),
        ("imported_late", "", ""),
        ("in_other_python", "", sys.executable),
    ],
    ids=["beside the script", "on a path that it adds", "imported late", "in another interpreter"],
)
def test_a_script_never_gets_another_folders_module(configs, monkeypatch, module, start, interpreter):
    monkeypatch.setattr(sys, "path", list(sys.path))
    script = f"import sys\n{start}\ndef call_api(*_):\n    import {module}\n    return {{'output': {module}.NAME}}"
    providers = []
    for folder in ("old", "new"):
        configs.write(f"{folder}/app.py", script)
        configs.write(f"{folder}/{'lib/' if 'lib' in start else ''}{module}.py", f"NAME = '{folder}'")
        providers.append({"id": f"file://{folder}/app.py", "config": {"pythonExecutable": interpreter}})
    old, new = configs.answer({"providers": providers, "prompts": ["hi"]}, "-j", "1", code=None)
    assert old["output"] == "old"
    if interpreter:
        assert new["output"] == "new"
    else:
        assert f'both import as "{module}"' in new["error"]


@pytest.mark.parametrize(
    ("source", "code", "text"),
    [
        ("print(sys.argv[1], json.loads(sys.argv[2])['config']['a'], json.loads(sys.argv[3])['vars'])", 0, "$(a) 1 {"),
        ("print('half an answer'); sys.exit(4)", 3, "ended with status 4"),
        ("print('no model', file=sys.stderr)", 3, "printed only an error: no model"),
    ],
)
def test_a_command_answers_with_what_it_prints(configs, source, code, text):
    configs.write("app.py", f"import json, sys\n{source}")
    written = {"id": f'exec:"{sys.executable}" app.py', "config": {"a": 1}}
    trials = configs.answer({"providers": [written], "tests": [{"vars": {"prompt": "$(a)"}}]}, code=code)
    assert text in json.dumps(trials)


def test_calls_do_not_queue_for_another_interpreter(configs):
    configs.write("app.py", "")
    file = configs.save({"providers": [{"id": "file://app.py", "config": {"pythonExecutable": sys.executable}}]})
    assert load_evals(file)[0].concurrency == 1


def ask_chat_api(configs, provider, cache_mode, code=0):
    body = {"model": "my-app", "messages": [{"role": "user", "content": "{{prompt}}"}]}
    options = {"method": "POST", "body": body, "transformResponse": "json.choices[0].message.content"}
    written = {"id": f"{provider.url}/v1/chat/completions", "config": options}
    return configs.answer({"prompts": ["hi"], "providers": [written]}, "--cache", cache_mode, code=code)[0]["output"]


@pytest.mark.parametrize("cache_mode", ["use", "only"])
def test_an_app_with_a_models_api_is_not_replayed(configs, provider, cache_mode):
    provider.script("before the change", "never said")
    assert ask_chat_api(configs, provider, "use") == "before the change"
    assert ask_chat_api(configs, provider, cache_mode, code=1) == "never said"


def test_a_providers_own_host_is_replayed(configs, provider, monkeypatch):
    monkeypatch.setattr("trialkit.models.transport.is_provider_url", lambda url: True)
    provider.script("recorded")
    assert ask_chat_api(configs, provider, "use") == ask_chat_api(configs, provider, "only") == "recorded"
    assert len(provider.requests) == 1


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("https://api.openai.com/v1/chat/completions", True),
        ("https://shop.openai.azure.com/openai/v1/chat/completions", True),
        ("https://staging.example.com/v1/chat/completions", False),
        ("http://localhost:8000/v1/chat/completions", False),
    ],
)
def test_a_provider_is_told_from_an_app_by_its_host(url, expected):
    assert is_provider_url(url) == expected
