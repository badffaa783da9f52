"""Each form of prompt, and what it is called."""

import json


def test_each_form_has_a_name_that_survives_an_edit(configs):
    (configs.root / "two.txt").write_bytes(b"first {{x}}\r\n---\r\nsecond\r\n")
    configs.write("whole.md", "a\n---\nb\n")
    configs.write("make.py", "def make(context):\n    return {'prompt': context['vars']['x'] + ' {{x}}'}")
    configs.write("print.py", "import sys, json\nprint(json.loads(sys.argv[1])['provider']['id'])")
    prompts = ["and/or {{x}}", {"label": "short", "raw": "hi"}, "two.txt", {"id": "file://whole.md", "label": "page"}]
    trials = configs.answer(
        {"prompts": [*prompts, "file://make.py:make", "file://print.py"], "tests": [{"vars": {"x": "X"}}]}
    )
    assert {trial["variant"]["prompt"]: trial["output"] for trial in trials} == {
        "prompt-1": "and/or X",
        "short": "hi",
        "two.txt": "first X",
        "two.txt#2": "second",
        "page": "a\n---\nb\n",
        "make.py:make": "X X",
        "print.py": "echo",
    }


def test_a_quote_in_a_variable_cannot_break_a_chat_prompt(configs):
    configs.write("chat.yaml", "- {role: system, content: 'file://rules.txt'}\n- {role: user, content: '{{x}}'}")
    configs.write("rules.txt", "Be brief.")
    (output,) = configs.outputs({"prompts": "file://chat.yaml", "tests": [{"vars": {"x": 'say "hi"\nnow'}}]})
    assert [message["content"] for message in json.loads(output)] == ["Be brief.", 'say "hi"\nnow']


def test_variables_come_from_files_scripts_and_each_other(configs):
    configs.write("data.yaml", "a: [1]")
    configs.write("value.py", "def get_var(name, prompt, others):\n    return {'output': name}")
    variables = {"prompt": "{{data}} {{made}} {{env.WHO}}", "data": "file://data.yaml", "made": "file://value.py"}
    test = {"vars": variables, "options": {"prefix": "<", "suffix": ">"}}
    assert configs.outputs({"env": {"WHO": "me"}, "tests": [test]}) == ['<{"a":[1]} made me>']


def test_a_missing_file_is_not_sent_as_text(configs):
    assert 'no file matches "prompts/a.txt"' in configs.refusal({"prompts": ["prompts/a.txt"]})
