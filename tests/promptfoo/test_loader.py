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
