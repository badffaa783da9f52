import asyncio
from collections import namedtuple
from dataclasses import make_dataclass

import pandas as pd
import pyarrow as pa
import pydantic
import pytest

from trialkit.datasets.source import cases

ROWS = [{"q": "a", "n": 1}, {"q": "b", "n": 2}]


def yields():
    record = {}
    for row in ROWS:
        record.update(row)
        yield record


async def returns_later():
    await asyncio.sleep(0)
    return ROWS


async def yields_later():
    for row in ROWS:
        yield row


@pytest.mark.parametrize(
    "make",
    [
        lambda: yields,
        yields,
        lambda: lambda: ROWS,
        lambda: returns_later,
        lambda: yields_later,
        yields_later,
        lambda: pd.DataFrame(ROWS),
        lambda: pd.DataFrame(ROWS).set_index("q"),
        lambda: pa.Table.from_pylist(ROWS),
        lambda: [make_dataclass("Row", ["q", "n"])(**row) for row in ROWS],
        lambda: [namedtuple("Row", ["q", "n"])(**row) for row in ROWS],
        lambda: [pydantic.create_model("Row", q=(str, ...), n=(int, ...))(**row) for row in ROWS],
        lambda: cases([("a", 1), ("b", 2)], columns=["q", "n"]),
        lambda: cases({"test": ROWS}, key="test"),
    ],
)
async def test_every_source_gives_the_same_cases_twice_inside_a_loop(data, make):
    source = cases(make())
    assert data.cases(source) == data.cases(source) == data.cases(ROWS)


def test_what_a_data_frame_lacks_is_none(data):
    frame = pd.DataFrame({"x": [1.5, None], "day": pd.to_datetime(["2024-01-31", None])})
    assert data.fields(frame) == [{"x": 1.5, "day": "2024-01-31T00:00:00"}, {"x": None, "day": None}]


@pytest.mark.parametrize("started", [False, True])
def test_the_users_exception_passes_through_every_time(data, started):
    def broken():
        yield ROWS[0]
        raise FileNotFoundError("theirs")

    source = cases(broken() if started else broken)
    for _ in range(2):
        with pytest.raises(FileNotFoundError, match="theirs"):
            data.cases(source)


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ([{"q": 1}, {"q": object()}], "cases[1]: a value of type object"),
        (["a"], "columns="),
        ({"q": "a"}, "Put one record in a list"),
        (lambda: None, "not NoneType"),
        (lambda split: ROWS, "no arguments"),
    ],
)
def test_faults(data, source, expected):
    assert expected in data.error(source)


def test_a_generator_names_the_record_that_is_not_plain(data):
    assert "cases[1]: a value of type object" in data.error(iter([{"q": 1}, {"q": object()}, {"q": 3}]))
