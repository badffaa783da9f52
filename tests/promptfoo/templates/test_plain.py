import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from trialkit.promptfoo.templates.interpreter import run_template
from trialkit.promptfoo.templates.parsing import parse_template
from trialkit.promptfoo.templates.plain import parse_plain_template

VARIABLES = {"a": "{{b}}", "b": 2.0, "c": [1, None], "d": None, "true": "hidden", "if": "a word", "loop": "a name"}
NAMES = [*VARIABLES, "absent", "null", "None", "not", "in", "else", "range", "env"]
PIECES = [*(f"{{{{ {name} }}}}" for name in NAMES), "{{a}}", "{", "}", "}}", "%", "#", " ", "\r\n", "\n", "é"]


@settings(max_examples=500)
@given(st.lists(st.sampled_from(PIECES), max_size=5).map("".join))
def test_a_plain_template_gives_what_the_interpreter_would(template):
    plain = parse_plain_template(template)
    if plain is not None:
        assert plain.fill_in(VARIABLES) == run_template(parse_template(template), {"env": {}, **VARIABLES})


def test_placeholders_alone_are_plain():
    assert parse_plain_template('{"q": "{{a}} and {{ b }}"}').fill_in(VARIABLES) == '{"q": "{{b}} and 2"}'


@pytest.mark.parametrize("template", ["{{{a}}}", "{{ a | upper }}", "{# {{a}} #}", "{% raw %}{{a}}{% endraw %}"])
def test_any_other_tag_needs_the_interpreter(template):
    assert parse_plain_template(template) is None
