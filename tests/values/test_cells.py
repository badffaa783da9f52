from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel

from trialkit.values.cells import convert_cell


@pytest.mark.parametrize(
    "text",
    ["31 Jan 2024", "2024/01/31", "31.01.2024", "1/31/2024", "January 31st, 2024", "2024-01-31 00:00:00", "20240131"],
)
def test_a_date_with_one_meaning_is_read(text):
    assert convert_cell(text, date) == convert_cell(text, date | None) == date(2024, 1, 31)


@pytest.mark.parametrize(
    ("text", "annotation", "expected"),
    [
        *[(text, float, 1250.5) for text in ("1,250.5", "1250,5", "1.250,50", "1 250,5", "1\xa0250,5", "1'250.5")],
        ("1,250.00", float, 1250.0),
        ("1250,00", int, 1250),
        ("1,200,000", float, 1200000.0),
        ("1,25,000.5", float, 125000.5),
        ("−0,125", float, -0.125),
        ("1,5E+03", float, 1500.0),
        ("1.200", float, 1.2),
        *[(text, float, -1250.5) for text in ("(1,250.5)", "1250,5-", "－１２５０．５")],
        ("1,200", int, 1200),
        ("1,000", int, 1000),
        ("1,250.50", Decimal, Decimal("1250.50")),
        ("1,200", float | str, "1,200"),
        ("2024/03/04", date, date(2024, 3, 4)),
        ("03/03/2024", date, date(2024, 3, 3)),
        ("31.01.2024 14:30 UTC", datetime, datetime(2024, 1, 31, 14, 30, tzinfo=UTC)),
        ('["31 Jan 2024"]', list[date], [date(2024, 1, 31)]),
    ],
)
def test_other_cells_with_one_meaning(text, annotation, expected):
    assert repr(convert_cell(text, annotation)) == repr(expected)


@pytest.mark.parametrize(
    ("text", "annotation", "message"),
    [
        ("03/04/2024", date, r"2024-03-04 \(4 March\) or 2024-04-03 \(3 April\). Write"),
        ("1,200", float, "1200 or 1.2. Write"),
        ("1,000", float, "1000 or 1. Write"),
        ("2.000", int, "2000 or 2. Write"),
        ("31/01/24", date, "2024-01-31 .* or 2031-01-24"),
        ("31/01/99", date, "century"),
        ("31 Jan 2024 10:00", date, "time of day"),
        *[(text, date, "full date") for text in ("Jan 2024", "31 Jan", "30.02.2024", "45322", "soon")],
        *[(f"31 Jan 2024 10:00 {zone}", datetime, "full date") for zone in ("IST", "GMT+3")],
        *[(text, float, "write a number") for text in ("1,2,3", "12,34.5", "1 2", "$5", "12%")],
        ("", float, "empty"),
        ("1,5", int, "whole number"),
    ],
)
def test_other_cells_are_refused_with_the_fix(text, annotation, message):
    with pytest.raises(ValueError, match=message):
        convert_cell(text, annotation)


@given(st.decimals(-(10**9), 10**9, places=2), st.sampled_from([",.", ".,", " ,", "'."]))
def test_amounts_survive_every_notation(amount, separators):
    text = f"{amount:,}".translate(str.maketrans(",.", separators))
    assert convert_cell(text, Decimal) == amount


@dataclass
class Invoice:
    due: date
    total: float


class InvoiceModel(BaseModel):
    due: date
    total: float


@pytest.mark.parametrize("record", [Invoice, InvoiceModel])
def test_the_fields_of_a_record_are_read(record):
    assert convert_cell({"due": "31 Jan 2024", "total": "1250,5"}, record) == record(
        due=date(2024, 1, 31), total=1250.5
    )
    with pytest.raises(ValueError, match='in "total", it could mean'):
        convert_cell({"due": "31 Jan 2024", "total": "1,200"}, record)
