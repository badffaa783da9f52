import dataclasses
import datetime
import enum
from decimal import Decimal
from pathlib import Path

import msgspec
import numpy
import pytest
from hypothesis import given
from hypothesis import strategies as st

from trialkit.masking.secrets import Secrets
from trialkit.values.convert import convert
from trialkit.values.jsonable import NotPlain, digest, to_jsonable


@dataclasses.dataclass
class Point:
    x: int


class Colour(enum.Enum):
    RED = "red"


class Hostile:
    def __repr__(self):
        raise RuntimeError


@pytest.mark.parametrize(
    ("value", "stored"),
    [
        ("a\ud800\0", "a\\ud800\0"),
        (b"\xff", "/w=="),
        ({10, 9}, [9, 10]),
        ((1, float("nan"), float("-inf")), [1, "NaN", "-Infinity"]),
        (datetime.datetime(2026, 1, 2, 3), "2026-01-02T03:00:00"),
        ({1: Point(2), (1, 2): Colour.RED}, {"1": {"x": 2}, "[1, 2]": "red"}),
        (numpy.arange(2), [0, 1]),
        (Decimal("1.10"), "1.10"),
        (Hostile(), "<Hostile>"),
    ],
    ids=range(9),
)
def test_any_value_has_a_stored_form(value, stored):
    assert to_jsonable(value) == stored


def test_cycles_and_depth_are_cut_or_refused():
    cycle, deep, shared = [], [], [1]
    cycle.append(cycle)
    for _ in range(5000):
        deep = [deep]
    assert to_jsonable([cycle, shared, shared]) == [["<cycle>"], [1], [1]]
    assert "<too deep>" in str(to_jsonable(deep))
    with pytest.raises(NotPlain):
        to_jsonable(cycle, strict=True)


leaves = st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters()) | st.binary() | st.dates()
values = st.recursive(leaves, lambda inner: st.lists(inner) | st.tuples(inner) | st.dictionaries(leaves, inner))


@given(values)
def test_the_stored_form_survives_json_unchanged(value):
    stored = to_jsonable(value)
    assert digest(msgspec.json.decode(msgspec.json.encode(stored))) == digest(stored) == digest(to_jsonable(stored))


@pytest.mark.parametrize(
    ("data", "annotation", "value"),
    [
        (" 007 ", int, 7),
        ("1.5", float, 1.5),
        ("TRUE", bool, True),
        ("no", bool, False),
        ("", int | None, None),
        ("3", int | None, 3),
        (5, str, "5"),
        ('{"x": 1}', Point, Point(1)),
        ("/w==", bytes, b"\xff"),
        ([1], set[int], {1}),
        ("a/b", Path, Path("a/b")),
        ({"1": "red"}, dict[int, Colour], {1: Colour.RED}),
    ],
)
def test_an_annotation_converts(data, annotation, value):
    converted = convert(data, annotation)
    assert (converted, type(converted)) == (value, type(value))


@pytest.mark.parametrize(
    ("data", "annotation"), [("", int), ("1.5", int), ("1,000", int), ("maybe", bool), (None, str)]
)
def test_what_would_be_a_guess_is_refused(data, annotation):
    with pytest.raises(ValueError, match="Expected"):
        convert(data, annotation)


def test_placeholders_and_numbers_are_not_secrets():
    secrets = Secrets({"A_KEY": "not-needed", "MAX_TOKEN": "10000000", "B_TOKEN": "abc123def456"})
    text = "not-needed 10000000 task-1234567890123456789012345678 "
    assert secrets.mask(text + "abc123def456 sk-proj-1234567890abcdefghijklmnop") == text + "[masked] [masked]"
