import msgspec
import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

from trialkit.config.output_options import OutputOptions, apply_output_options, format_output, schema_checks
from trialkit.records.outputs import Output


@pytest.mark.parametrize(
    ("output", "text"),
    [
        (Output(0.256, format="percent"), "25.6%"),
        (Output(0.256, format="percent", digits=0), "26%"),
        (
            Output([0.0123, 3.44, 59.97, 125, 3725], format="duration"),
            "12 ms, 3.4 s, 1 min 00 s, 2 min 05 s, 1 h 02 min",
        ),
        (Output(4, format="stars"), "★★★★☆"),
        (Output(2.5, format="stars"), "★★★☆☆ 2.5"),
        (Output(9, format="stars"), "9"),
        (Output(1234567, format="number"), "1,234,567"),
        (Output(0.1 + 0.2, format="number"), "0.3"),
        (Output({"a": 1}, format="json"), '{\n  "a": 1\n}'),
        (Output("NaN", format="percent"), "NaN"),
        (Output(True, format="percent"), "true"),
        (Output(None, format="number"), ""),
    ],
)
def test_text(output, text):
    assert format_output(output) == text


@given(
    st.recursive(st.none() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(), st.lists),
    st.sampled_from(["", "markdown", "json", "image", "percent", "duration", "stars", "number", "from-the-future"]),
)
@pytest.mark.slow
def test_any_value_has_a_text_in_any_format(value, format):
    assert isinstance(format_output(Output(value, format=format)), str)


def test_the_output_outranks_the_eval_which_outranks_the_project():
    of_eval = {"a": OutputOptions(format="percent", label="Eval"), "*": OutputOptions(align="right")}
    of_project = {"a": OutputOptions(label="Project", align="left", digits=0), "*": OutputOptions(hide="empty")}
    shown = apply_output_options({"a": Output(0, format="number"), "b": Output([])}, of_eval, of_project)
    assert shown["a"] == Output(0, "Eval", "number", "empty", "right", 0)
    assert (shown["a"].hidden, shown["b"].hidden) == (False, True)


class Source(pydantic.BaseModel):
    url: str


def test_schemas():
    columns = {
        "fine": OutputOptions(schema=list[int]),
        "optional": OutputOptions(schema=int | None),
        "source": OutputOptions(schema=Source),
        "absent": OutputOptions(schema={"type": "number"}),
        "remote": OutputOptions(schema={"$ref": "http://127.0.0.1:9/schema"}),
    }
    recorded = {"fine": Output([1]), "source": Output({"url": 5}), "remote": Output(1), "free": Output(1)}
    assert [check.reason for check in schema_checks(recorded, columns)] == [
        "$.url: 5 is not of type 'string'",
        "it was never recorded",
        'the schema\'s $ref "http://127.0.0.1:9/schema" is not in it; put that part under $defs',
    ]


@pytest.mark.parametrize("wrong", [{"schema": {"type": "nmber"}}, {"schema": "number"}, {"hide": "yes"}, {"colour": 1}])
def test_a_wrong_declaration_is_refused(wrong):
    with pytest.raises(msgspec.ValidationError):
        msgspec.convert(wrong, OutputOptions)
