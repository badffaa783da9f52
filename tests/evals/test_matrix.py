"""The matrix: layers, cells, typed values and --set."""

import json

import pytest
from support.in_process import trials_of

from trialkit.config.matrix import Matrix
from trialkit.evals.matrix import ExpandedMatrix


def variants(*layers, **sets):
    grid = ExpandedMatrix(layer if isinstance(layer, Matrix) else Matrix(layer) for layer in layers)
    for name, given in sets.items():
        grid.set(name, given)
    return json.dumps([list(variant.values()) for variant in grid.variants()])


@pytest.mark.parametrize(
    ("layers", "expected"),
    [
        ([{"a": [1, 1.0, True, "1", None]}], '[[1], [1.0], [true], ["1"], [null]]'),
        ([{"a": [1, 2], "b": ["x"]}, {"a": [3]}], '[["x", 3]]'),
        ([{"a": [1, 2]}, {"a": [..., 3]}], "[[1], [2], [3]]"),
        ([{"a": [1, 2], "b": ["x"]}, {"a": None}], '[["x"]]'),
        ([{"a": [len, max]}], '[["len"], ["max"]]'),
        ([Matrix({"a": [1, 2], "b": [3, 4]}, exclude=[{"a": 2, "b": 4}])], "[[1, 3], [1, 4], [2, 3]]"),
        ([Matrix(cells=[{"a": 1}, {"a": 2, "b": 5}], defaults={"b": 0})], "[[1, 0], [2, 5]]"),
        (
            [Matrix({"p": {"short": "S", "long": "L"}}, cells=[{"m": 1}, {"m": 2, "p": "long"}])],
            '[["short", 1], ["long", 1], ["long", 2]]',
        ),
    ],
)
def test_layers_and_cells(layers, expected):
    assert variants(*layers) == expected


@pytest.mark.parametrize(
    ("axis", "given", "expected"),
    [
        ([0.0, 0.5], "1, .25,0", "[[1.0], [0.25], [0.0]]"),
        (["a", "b"], "007,true", '[["007"], ["true"]]'),
        ([True, False], "False", "[[false]]"),
        (["a,b", "c"], "a,b", '[["a,b"]]'),
        (["a"], '["x,y"]', '[["x,y"]]'),
        ({"short": "S", "long": "L"}, "long", '[["long"]]'),
    ],
)
def test_set_keeps_the_axis_type(axis, given, expected):
    assert variants({"a": axis}, a=given) == expected


@pytest.mark.parametrize(
    ("layer", "sets", "message"),
    [
        ({"a": "gpt"}, {}, "give a list"),
        ({"a": []}, {}, "no values"),
        ({"a": [object()]}, {}, "need labels"),
        ({"a": {"short": "S"}}, {"a": "lung"}, 'its labels are "short"'),
        ({"a": [1]}, {"a": "many"}, "takes a number"),
        (Matrix({"a": [1]}, exclude=[{"b": 1}]), {}, 'exclude names "b"'),
        (Matrix({"a": ["x", "y"]}, exclude=[{"a": "Y"}]), {}, "exclude has a=Y"),
        (Matrix({"a": [1]}, exclude=[{"a": 1}]), {}, "every cell"),
        (Matrix(cells=[{"a": 1}, {"b": 1}]), {}, "lacks"),
        ({axis: range(100) for axis in "abcdef"}, {}, "over 100,000"),
    ],
)
def test_a_wrong_matrix_is_named(layer, sets, message):
    with pytest.raises(ValueError, match=message):
        variants(layer, **sets)


def test_the_projects_axes_named_matrices_and_plain_parameters(project):
    project.write("trialkit.toml", """
        [matrix]
        model = ["a", "b"]
        [matrices.quick]
        cells = [{model = "c", prompt = "long"}]
    """)  # fmt: skip
    project.eval("""
        @tk.eval(matrix={"prompt": {"short": "S", "long": "L"}})
        def asks(model, prompt, top_k: int = 3): return [model, prompt, top_k]
        asks.score(lambda: True, name="any")
        @tk.eval()
        def does_not(): pass
    """)
    assert len(project.run()["results"]) == 5
    project.run("--matrix", "quick", "--set", "top_k=5", "--workers", "1")
    assert [(trial["variant"], trial["output"]) for trial in trials_of(project)] == [
        ({"model": "c", "prompt": "long", "top_k": 5}, ["c", "L", 5]),
        ({}, None),
    ]
    assert 'Did you mean "model"?' in project.cli("run", "--set", "modle=x", code=2).stderr


def test_over_100_variants_need_a_flag_and_a_dry_run_stores_nothing(project):
    project.eval("tk.eval(lambda n: None, name='wide', matrix={'n': range(101)})")
    assert "--max-cells 101" in project.cli("run", code=2).stderr
    assert "101 trials would run" in project.cli("run", "--max-cells", "101", "--dry-run", code=0).stdout
    assert not (project.root / ".trialkit").exists()


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ('{"a":1,"b":2}', [{"a": 1, "b": 2}]),
        ('{"a":"},"}, {"b":[1,2]},null', [{"a": "},"}, {"b": [1, 2]}, None]),
        ("{question} please,{question}?", ["{question} please", "{question}?"]),
    ],
)
def test_set_keeps_a_json_object_whole(text, values):
    grid = ExpandedMatrix([])
    grid.set("opts", text)
    assert [variant["opts"] for variant in grid.variants()] == values


@pytest.mark.parametrize("text", ["{'a':1,'b':2}", '{"a":1,"b":2', "{a:1}"])
def test_set_refuses_an_object_that_is_not_json(text):
    with pytest.raises(ValueError, match="JSON"):
        ExpandedMatrix([]).set("opts", text, example={})
