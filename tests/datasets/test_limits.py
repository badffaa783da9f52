"""Sizes past which a file is refused, and sources that stream."""

import gzip
import tracemalloc
from collections import deque

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from trialkit.datasets import limits
from trialkit.datasets.records import read_records
from trialkit.datasets.source import cases


@pytest.mark.parametrize(("kind", "pack"), [("json", False), ("json", True), ("yaml", False), ("yaml", True)])
def test_a_document_that_is_too_large_is_refused(data, monkeypatch, kind, pack):
    content = b'[{"q": "' + b"a" * 2000 + b'"}]'
    name = data.write(f"c.{kind}" + ".gz" * pack, gzip.compress(content) if pack else content)
    assert len(data.cases(name)) == 1
    monkeypatch.setitem(limits.MAX_BYTES_BY_FORMAT, kind, 2000)
    assert data.error(name).startswith(f"{name}: holds over")


def test_a_workbook_is_measured_unpacked(data, monkeypatch):
    book = openpyxl.Workbook()
    for cell in ("q", "a" * 30_000):
        book.active.append([cell])
    book.save(file := data.folder / "c.xlsx")
    monkeypatch.setitem(limits.MAX_BYTES_BY_FORMAT, "xlsx", 2 * file.stat().st_size)
    assert data.error("c.xlsx").startswith("c.xlsx: holds over")


def test_gzip_stops_at_its_ratio_and_at_an_endless_line(data, monkeypatch):
    monkeypatch.setattr(limits, "RATIO_EXEMPT_BYTES", 100_000)
    assert "over 400 times its size" in data.error("c.jsonl.gz", gzip.compress(b" " * 2_000_000))
    monkeypatch.setattr(limits, "MAX_LINE_BYTES", 1000)
    assert "has a line of over" in data.error("c.csv.gz", gzip.compress(b"q\n" + b"a" * 50_000))
    rows = b"".join(b"%d\r" % n for n in range(25_000))
    assert len(data.cases("c.tsv.gz", gzip.compress(b"q\r" + rows))) == 25_000


ROWS, TEXT = 3000, "x" * 8000


def records():
    return ({"q": f"{n} {TEXT}"} for n in range(ROWS))


async def records_later():
    for record in records():
        yield record


@pytest.mark.parametrize("kind", ["csv", "tsv.gz", "parquet", "function", "generator", "async"])
def test_a_source_is_never_whole_in_memory(data, kind):
    source = {"function": records, "generator": records(), "async": records_later}.get(kind, f"c.{kind}")
    if kind == "parquet":
        pq.write_table(pa.Table.from_pylist(list(records())), data.folder / source)
    elif isinstance(source, str):
        content = "\n".join(["q", *(record["q"] for record in records())]).encode()
        data.write(source, gzip.compress(content, 1) if kind.endswith(".gz") else content)
    tracemalloc.start()
    try:
        ((count, _),) = deque(enumerate(read_records(cases(source), data.folder), 1), maxlen=1)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert count == ROWS
    assert peak < ROWS * len(TEXT) / 2
