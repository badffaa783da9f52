"""What a config may hold, and how the rest is refused."""

import pytest


def test_every_unsupported_feature_is_listed_with_its_file_and_line(configs):
    configs.write("more.yaml", "- vars: {a: 1}\n  assertScoringFunction: file://score.js\n")
    message = configs.refusal("""
        providers:
          - bedrock:some-model
          - id: openai:gpt-5-mini
            config:
              mcp: {enabled: true}
        prompts:
          - "{{ a | shout }}"
          - langfuse://greeting
        redteam: {plugins: [pii]}
        extensions: [file://hooks.py:run]
        commandLineOptions: {filterPattern: smoke}
        tests:
          - file://more.yaml
          - huggingface://datasets/a/b
          - assert: [{type: moderation}]
          - vars: {a: file://absent.txt}
            asserts: []
    """)
    places = [line.split(": ")[0].strip() for line in message.splitlines()[1:]]
    lines = [2, 5, 7, 8, 9, 10, 11, 14, 15, 16, 17]
    assert places == ["more.yaml:2", *(f"promptfooconfig.yaml:{line}" for line in lines)]


def test_a_problem_in_every_test_does_not_crowd_out_the_others(configs):
    tests = "  - assert: [{type: moderation}]\n" * 300
    _, repeated, other = configs.refusal(f"providers: [echo]\ntests:\n{tests}redteam: {{a: 1}}").splitlines()
    assert "is not supported (also on lines 4, 5, " in repeated
    assert repeated.endswith("22 and 280 more)")
    assert "redteam" in other


def test_data_that_is_too_large_is_refused_without_being_expanded(configs):
    levels = {f"a{n}": [{"$ref": f"#/a{n - 1}"}] * 9 for n in range(1, 30)}
    assert "repeat more than 5,000,000 values" in configs.refusal({"a0": ["x"], **levels})
    configs.write("deep.jsonl", '{"vars": {"a": ' + "[" * 500 + "]" * 500 + "}}")
    assert "deep.jsonl:1: this is nested more than" in configs.refusal({"tests": "file://deep.jsonl"})


def test_run_options_may_come_from_promptfoos_variables(configs):
    env = {"PROMPTFOO_DELAY_MS": 5, "PROMPTFOO_EVAL_TIMEOUT_MS": 2000}
    options = configs.load({"env": env, "evaluateOptions": {"delay": 7}}).options
    assert (options.delay_ms, options.timeout) == (7, 2)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"test": []}, 'Did you mean "tests"'),
        ({"assert": []}, "at the top level"),
        ({"defaults": {"assert": [{"type": "is-json"}]}}, "at the top level"),
        ({"tests": [{"vars": {}, "expected": "a"}]}, '"expected" in a test is not supported'),
        ({"evaluateOptions": {"maxEvalTimeMs": 5}}, '"maxEvalTimeMs" in evaluateOptions is not supported'),
        ({"providers": ["exec:./absent.sh"]}, 'the program "./absent.sh" was not found'),
        ({"providers": []}, 'needs "providers"'),
        ({"tests": 3}, '"tests" must be a list'),
        ({"tests": [{"question": "a"}]}, 'Variables go under "vars"'),
        ({"tests": [{"vars": {"assert": []}}]}, 'indented under "vars"'),
        ({"tests": [{"providers": ["ehco"]}]}, '"ehco" matches none of the providers'),
        ({"tests": [{"options": {"repeat": 2}}]}, '"repeat" for one test'),
        ({"tests": [{"$ref": "#/absent"}]}, "does not exist"),
        ({"a": {"$ref": "#/b"}, "b": {"$ref": "#/a"}}, "leads back to itself"),
        ({"evaluateOptions": {"repeat": "often"}}, "repeat must be a number"),
        ({"env": {"PROMPTFOO_DISABLE_TEMPLATING": True}}, "PROMPTFOO_DISABLE_TEMPLATING is not supported"),
        ({"providers": ["openai:assistant:asst_1"]}, 'the provider "openai:assistant:asst_1"'),
        ({"providers": [{"id": "http", "config": {"body": {}}}]}, 'needs a "url"'),
        ("- {question: a}", "is not a promptfoo config"),
    ],
)
def test_a_mistake_is_refused(configs, config, message):
    assert message in configs.refusal(config)


def test_keys_that_cannot_change_a_result_are_accepted_quietly(configs):
    configs.write("shared.yaml", "polite: {type: not-contains, value: rude}")
    config = """
        description: Greetings
        outputPath: out.json
        sharing: false
        tracing: {enabled: false}
        evaluateOptions: {cache: false, showProgressBar: true}
        anything: &greeting {type: contains, value: hi}
        templates: {short: {type: regex, value: "^.{2}$"}}
        providers: [echo]
        prompts: [hi]
        tests:
          - name: first
            assert: [*greeting, $ref: "#/templates/short", $ref: "shared.yaml#/polite"]
    """
    assert configs.warnings(config) == ""
    assert configs.answer(config)[0]["scores"].keys() >= {"contains", "regex", "not-contains"}


@pytest.mark.parametrize(
    ("config", "warning"),
    [
        ({"threshold": 0.8}, '"threshold" in a config has no effect'),
        ({"evaluateOptions": {"retries": 2}}, '"retries" in evaluateOptions has no effect'),
        ({"tests": [{"expected": "a", "assert": [{"type": "is-json"}]}]}, '"expected" in a test has no effect'),
        ({"tests": [{"assert": [{"type": "is-json", "reason": "a"}]}]}, '"reason" in an assertion has no effect'),
        ({"passRate": 1}, '"passRate" in a config has no effect'),
        ({"providers": [{"id": "openai:gpt-4o", "config": {"maxTokens": 5}}]}, 'Did you mean "max_tokens"'),
        ({"providers": [{"id": "openai:gpt-5", "config": {"temperature": 1}}]}, "so it is not sent"),
        ({"tests": [{"options": {"transfrom": "output"}}]}, 'Did you mean "transform"'),
        ({"prompts": ["{{ qestion }}"], "tests": [{"vars": {"question": "a"}}]}, 'Did you mean "question"'),
        ({"prompts": ["{{ env.NOT_SET_ANYWHERE }}"]}, "NOT_SET_ANYWHERE is not set"),
        ({"tests": [{"vars": {"city": 1}, "assert": [{"type": "not-equals", "value": "{{cty}}"}]}]}, 'mean "city"'),
        ({"tests": [{"threshold": 0}]}, "any answer passes this test"),
        ({"defaultTest": {"assert": [{"type": "is-json", "weight": 0}]}}, "any answer passes this test"),
        ({"tests": [{"providers": []}]}, "this test never runs"),
    ],
)
def test_what_promptfoo_ignores_gets_a_warning(configs, config, warning):
    assert warning in configs.warnings(config)
