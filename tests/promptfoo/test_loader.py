"""A config as an ordinary eval: discovery, gates, keys, workers, resume, rescore and `--base`."""

import json

import pytest
from support.in_process import call, query, trials_of
from support.provider import Fail, Raw, Say
from support.yaml_evals import FILE

GREETINGS = """
    providers: [echo]
    prompts: ["{{greeting}}, {{name}}"]
    defaultTest:
      vars: {greeting: Hello}
      assert: [{type: contains, value: "Hello, {{name}}"}]
    tests:
""" + "".join(f"      - {{vars: {{name: {name}}}, metadata: {{id: {name}}}}}\n" for name in "ABCDEFGH")


def test_the_starter_runs(configs):
    call(configs, "init", "--yaml")
    call(configs, "run")
    assert [trial["status"] for trial in trials_of(configs)] == ["passed", "passed"]
    assert not list(configs.root.rglob("*.py"))


def test_a_config_runs_only_if_it_is_named_or_included(configs):
    configs.save(GREETINGS)
    assert f"To run {FILE}, name it" in call(configs, "run", code=2).stderr

    configs.write("evals/support/promptfooconfig.yaml", GREETINGS)
    configs.write("evals/smoke.yml", GREETINGS)
    configs.write("evals/cases.yaml", "tests:\n  - {question: a}")
    configs.write("evals/results.json", json.dumps({"providers": [], "prompts": [], "tests": []}))
    configs.write("trialkit.toml", 'include = ["evals/"]')
    for arguments, names in [([], {"evals.support", "evals.smoke"}), (["evals/*.*"], {"evals.smoke"})]:
        call(configs, "run", *arguments)
        assert {trial["eval"] for trial in trials_of(configs)} == names


def test_a_variable_may_have_one_of_trialkits_own_names(configs):
    variables = dict.fromkeys(["output", "trial", "case", "provider", "prompt"], "x")
    assert configs.outputs({"prompts": ["{{output}}{{trial}}"], "tests": [{"vars": variables}]}) == ["xx"]


def test_a_config_that_checks_nothing_has_no_verdict(configs):
    (trial,) = configs.answer({"prompts": ["hi"], "defaultTest": {}}, code=3)
    assert trial["status"] == "unscored"


def test_a_metric_of_only_some_tests_can_be_gated(configs):
    tests = [{"vars": {"prompt": "a"}, "assert": [{"type": "equals", "value": "a", "metric": "exact"}]}]
    tests.append({"vars": {"prompt": "b"}, "assert": [{"type": "equals", "value": "c"}]})
    configs.answer({"tests": tests}, "--fail-under", "exact=1", code=0)
    configs.answer({"tests": tests}, code=1)


def test_run_options_apply_unless_a_flag_overrides_them(configs, provider):
    provider.answer = lambda seen: Say("ok", delay=0.03)
    config = {"providers": ["openai:gpt-4o"], "prompts": ["hi"], "evaluateOptions": {"repeat": 6, "maxConcurrency": 2}}
    assert len(configs.answer(config)) == 6
    assert provider.most_flying == 2
    assert len(configs.answer(config, "--repeats", "4", "-j", "4")) == 4
    assert provider.most_flying > 2


def test_keys_that_are_written_in_a_config_are_masked(configs, provider, capfd):
    keys = [f"k3y-{place}-0123456789" for place in ("option", "header", "query", "env", "variable", "body")]
    provider.answer = lambda seen: Raw(json.dumps(keys).encode()) if "app" in seen.path else " ".join(keys)
    app = {"method": "POST", "headers": {"X-Api-Key": keys[1]}, "body": {"access_token": keys[5]}}
    providers = [
        {"id": "openai:gpt-4o", "config": {"apiKey": keys[0]}},
        {"id": f"{provider.url}/app?key={keys[2]}", "config": app},
    ]
    test = {"vars": {"api_key": keys[4]}, "assert": [{"type": "equals", "value": "no"}]}
    configs.save({"env": {"SHOP_TOKEN": keys[3]}, "providers": providers, "prompts": ["hi"], "tests": [test]})

    call(configs, "run", FILE, "--cache", "use", code=1)
    shown = [capfd.readouterr().out]
    shown += [json.dumps(query(configs, "show", trial["id"], "--json")) for trial in trials_of(configs)]
    stored = [file.read_text(errors="replace") for file in (configs.root / ".trialkit").rglob("*") if file.is_file()]
    assert "[masked]" in shown[0]
    assert not [key for key in keys if key in "".join(shown + stored)]
    assert keys[1] in [seen.headers.get("x-api-key") for seen in provider.requests]


def test_keys_are_found_in_text_in_files_and_in_tests(configs):
    keys = [f"k3y-{number}-0123456789" for number in range(8)]
    configs.write("body.json", json.dumps({"api_key": keys[0]}))
    configs.write("settings.yaml", f"api_key: {keys[1]}")
    configs.write("app.py", "")
    options = [
        {"body": "file://body.json", "headers": {"Authorization": "Bearer {{ login }}"}},
        {"body": json.dumps({"q": "an ordinary question 1", "api_key": keys[2]})},
        {"body": f"q=1&access_token={keys[3]}"},
        {"request": f'POST / HTTP/1.1\nHost: 127.0.0.1\n\n{{"password": "{keys[4]}"}}'},
    ]
    providers = [{"id": "http://127.0.0.1/", "config": {"method": "POST"} | each} for each in options]
    providers.append({"id": "file://app.py", "config": {"settings": "file://settings.yaml"}})
    test = {
        "vars": {"login": keys[5], "user": {"api_key": keys[6]}, "key": "an ordinary variable 1"},
        "assert": [{"type": "python", "value": "True", "config": {"apiKey": keys[7]}}],
    }
    secrets = configs.load({"providers": providers, "tests": [test]}).secrets
    assert secrets.mask(" ".join(keys)) == " ".join(["[masked]"] * 8)
    assert "[masked]" not in secrets.mask("an ordinary question 1, an ordinary variable 1")


def test_a_rescore_applies_edited_assertions_without_asking_again(configs, provider):
    def expecting(text):
        test = {
            "vars": {"prompt": "hi"},
            "assert": [{"type": "equals", "value": text}, {"type": "latency", "threshold": 60_000}],
        }
        return {"providers": ["openai:gpt-4o"], "tests": [test]}

    configs.answer(expecting("wrong"), code=1)
    configs.save(expecting("ok"))
    call(configs, "rescore", code=0)
    # A test that has since been removed keeps its own assertions.
    configs.save({"providers": ["openai:gpt-4o"], "tests": [{"vars": {"prompt": "other"}}]})
    call(configs, "rescore", code=1)
    assert len(provider.requests) == 1


def test_an_imported_run_is_rescored_with_each_tests_own_assertions(configs):
    rows = [{"id": name, "output": "Hello", "passed": True} for name in ("right", "wrong", "unknown")]
    configs.write("results.jsonl", "\n".join(map(json.dumps, rows)))
    call(configs, "import", "results.jsonl")
    expected = {"right": "Hello", "wrong": "Bye"}
    tests = [{"vars": {"id": id}, "assert": [{"type": "equals", "value": text}]} for id, text in expected.items()]
    configs.save({"tests": tests})
    configs.write("trialkit.toml", f'include = ["{FILE}"]')
    call(configs, "rescore", "--with", "promptfoo", code=None)
    assert [trial["status"] for trial in trials_of(configs)] == ["passed", "failed", "errored"]


def test_an_input_from_the_command_line_gets_the_default_assertions(configs):
    config = {"tests": [{"vars": {"prompt": "a"}, "assert": [{"type": "equals", "value": "a"}]}]}
    configs.answer(config, "--input", '{"prompt": "b"}', code=0)
    configs.answer(config, "--input", '{"prompt": "never said"}', code=1)


def test_a_resume_needs_the_files_to_be_unchanged(configs, provider):
    configs.write("prompt.txt", "hi")
    provider.script(Fail(400))
    configs.answer({"providers": ["openai:gpt-4o"], "prompts": ["file://prompt.txt"]}, code=3)
    configs.write("prompt.txt", "edited")
    assert '"prompt.txt"' in call(configs, "run", "--resume", "--retry-errors", code=2).stderr
    configs.write("prompt.txt", "hi")
    call(configs, "run", "--resume", "--retry-errors", code=0)


def test_workers_load_the_config_themselves(project):
    project.write(FILE, GREETINGS)
    project.run(FILE, "--workers", "2")
    assert [trial["status"] for trial in project.trials()] == ["passed"] * 8


@pytest.mark.parametrize(
    ("old", "new", "code"),
    [
        ('["{{greeting}}, ', '["{{greeting}} ', 1),
        ("greeting: Hello", "greeting: Bye", 1),
        ("    tests:\n", "    tests:\n      - vars: {name: New}\n", 0),
    ],
    ids=["prompt", "default variable", "new test"],
)
def test_base_runs_its_own_version_of_the_config(project, old, new, code):
    project.write(FILE, GREETINGS)
    project.commit()
    project.write(FILE, GREETINGS.replace(old, new))
    done = project.cli("run", FILE, "--base", "main", code=code)
    assert ("8 regressed" if code else "9 unchanged") in done.stdout


def test_a_new_test_with_new_files_is_not_a_fix(project):
    project.write(FILE, GREETINGS)
    project.commit()
    project.write("check.py", "def get_assert(output, context): return True")
    project.write("name.txt", "Filed")
    new_tests = """
      - {vars: {name: New}, assert: [{type: python, value: "file://check.py"}]}
      - {vars: {name: "file://name.txt"}}
    """
    project.write(FILE, GREETINGS + new_tests)
    assert "9 unchanged, 1 not comparable" in project.cli("run", FILE, "--base", "main", code=0).stdout


def test_a_server_that_both_sides_share_cannot_hide_its_regressions(project, provider):
    provider.answer = lambda seen: Raw(b"Bye" if seen.body["q"].endswith("A") else seen.body["q"].encode())
    app = json.dumps({"id": f"{provider.url}/app", "config": {"method": "POST", "body": {"q": "{{prompt}}"}}})
    project.write(FILE, GREETINGS.replace("echo", app))
    project.write("server.txt", "the app's code")
    project.commit()
    project.write("server.txt", "the app's code, with a bug")
    assert "already running" in project.cli("run", FILE, "--base", "main", code=3).stdout
    project.cli("run", FILE, "--base", "main", "--fail-under", "0.8", code=0)


def test_a_metric_passes_when_its_assertions_do_whatever_their_score(configs):
    assertions = [
        {"type": "python", "value": "0.7", "threshold": 0.8, "metric": "strict"},
        {"type": "python", "value": "0.3", "threshold": 0.2, "metric": "lenient"},
    ]
    configs.answer({"tests": [{"vars": {"prompt": "a"}, "assert": assertions}]}, code=1)
    for name, verdict in {"strict": "fail", "lenient": "pass", "score": "fail"}.items():
        assert len(query(configs, "trials", "--format", "json", "--score", f"{name}={verdict}")) == 1


def test_a_test_that_changes_the_grading_does_not_share_it(configs):
    halves = [{"type": "contains", "value": "a"}, {"type": "contains", "value": "b"}]
    changes = [{}, {"threshold": 0.5}, {"options": {"disableDefaultAsserts": True}}, {}]
    tests = [{"vars": {"prompt": f"a{number}"}} | change for number, change in enumerate(changes)]
    trials = configs.answer({"defaultTest": {"assert": halves}, "tests": tests}, code=1)
    assert [trial["status"] for trial in trials] == ["failed", "passed", "passed", "failed"]
