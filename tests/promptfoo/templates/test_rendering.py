"""Templates. The expected texts are those that promptfoo 0.126 gave."""

from pathlib import Path

import pytest

from trialkit.errors import LoadError
from trialkit.promptfoo.positions import Position
from trialkit.promptfoo.problems import Problems
from trialkit.promptfoo.templates.rendering import TemplateError, check_template, render, render_env

VARIABLES = {"n": 3, "yes": True, "nothing": None, "list": [1, 2, 3], "empty": [], "text": "hello world"}
VARIABLES |= {"object": {"b": 1.0, "2": None}, "reply": "{{ n }} {{ env.WHO }}"}


@pytest.mark.parametrize(
    ("template", "text"),
    [
        ("{{ yes }}|{{ nothing }}|{{ absent.a.b }}|{{ list }}|{{ object }}\n", "true|||1,2,3|[object Object]\n"),
        (
            "{{ list.length }} {{ list[0] }} {{ n / 2 }} {{ n * 2 }} {{ 1 + text }} {{ my-var }}",
            "3 1 1.5 6 1hello world NaN",
        ),
        ("{% if empty %}a{% endif %}{% if 0 %}b{% elseif text %}c{% endif %}{{ 'd' if nothing }}", "ac"),
        ("{{ absent | default('d') }}{{ nothing | default('e') }}{{ '' | default('f', true) }}{{ 0 or 'g' }}", "dfg"),
        ("{{ object | dump }} {{ text | dump }} {{ [1] | dump(2) }}", '{"2":null,"b":1} "hello world" [\n  1\n]'),
        ("{{ [6.02e23, 0.00001, 1.0] | dump }}", "[6.02e+23,0.00001,1]"),
        ("{% for x in list %}{{ loop.index }}{{ '' if loop.last else ',' }}{% endfor %}", "1,2,3"),
        (
            "{% for k, v in object %}{{ k }}={{ v }};{% endfor %}{% for x in absent %}{% else %}none{% endfor %}",
            "2=;b=1;none",
        ),
        ("{% set total = 0 %}{% for x in list %}{% set total = total + x %}{% endfor %}{{ total }}", "6"),
        (
            "{{ n == '3' }} {{ n === '3' }} {{ n !== 1 + 2 }} {{ absent == null }} {{ 2 in list }}",
            "true false false true true",
        ),
        (
            "{{ text | title | replace('l', 'L') }} {{ text | truncate(7) }} {{ list | join('-') }}",
            "HeLLo WorLd hello... 1-2-3",
        ),
        ("{{ text.split(' ')[1].toUpperCase() }} {{ text.slice(0, 3) }} {{ n.toFixed(2) }}", "WORLD hel 3.00"),
        ("{% macro pair(a, b='B') %}{{ a }}{{ b }}{% endmacro %}{{ pair(1) }}{{ pair(1, b=2) }}", "1B12"),
        ("a\r\n{%- if n %}\r\nb{% endif %}{# note #}{% raw %}{{ n }}{% endraw %}", "a\r\nb{{ n }}"),
        ("{{ env.WHO }} {{ reply }}", "me {{ n }} {{ env.WHO }}"),
        ("{{ text.__class__ }}{{ range.constructor }}{{ env.get }}{{ self }}{{ lipsum }}", ""),
    ],
)
def test_values_follow_javascript(template, text):
    assert render(template, VARIABLES, {"WHO": "me"}) == text


@pytest.mark.parametrize(
    "template",
    [
        "{{ text.format() }}",
        "{{ absent | join }}",
        "{{ range(10 ** 9) }}",
        "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}",
    ],
)
def test_a_template_that_cannot_run_raises(template):
    with pytest.raises(TemplateError):
        render(template, VARIABLES, {})


def test_env_is_filled_in_by_itself():
    template = "{{ env.WHO }} {{ env.ABSENT }} {{ env.ABSENT | default('x') }} {{ n }}"
    assert render_env(template, {"WHO": "me"}) == "me {{ env.ABSENT }} x {{ n }}"


@pytest.mark.parametrize(
    ("template", "message"),
    [
        ("{{ a | shout }}", 'the filter "shout"'),
        ("{% include 'a.txt' %}", '"include"'),
        ("{{ a.map() }}", 'the method "map"'),
        ("one\n{{#each a}}", "mistake on its line 2"),
    ],
)
def test_what_cannot_run_is_found_beforehand(template, message):
    problems = Problems()
    check_template(template, Position(Path("config.yaml"), 7), problems)
    with pytest.raises(LoadError, match=f"config.yaml:7: .*{message}"):
        problems.raise_if_any()


@pytest.mark.parametrize("doubled", ["s + s", "s ~ s", "[s, s] | join"])
def test_a_template_cannot_fill_the_memory(monkeypatch, doubled):
    monkeypatch.setattr("trialkit.promptfoo.templates.length_limit.MAX_CHARACTERS", 1000)
    with pytest.raises(TemplateError, match="builds more than"):
        render("{% set s = 'x' %}{% for i in range(20) %}{% set s = " + doubled + " %}{% endfor %}", {}, {})
