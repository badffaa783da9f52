import csv
import gzip
import io

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

CLEAN = [{"q": "1,5 é", "a": "007"}, {"q": "two", "a": ""}]


@pytest.mark.parametrize(
    "content",
    [
        'q,a\n"1,5 é",007\ntwo,\n',
        '\ufeffq,a\r\n"1,5 é",007\r\ntwo,',
        'q,a\r"1,5 é",007\rtwo,\r',
        "q;a\n1,5 é;007\ntwo;\n",
        "q\ta\n1,5 é\t007\ntwo\t\n",
        "q|a\n1,5 é|007\ntwo|\n",
        "sep=;\nq;a\n1,5 é;007\ntwo;\n",
        '\n,\nq,a\n\n"1,5 é",007\n , \ntwo,\n\n',
        'q,a,,\n"1,5 é",007,,\ntwo,,,\n',
        ',q,a\n,"1,5 é",007\n,two,\n',
        'q, a\n"1,5 é", 007\ntwo, \n',
    ],
)
def test_ways_of_saving_one_table(data, content):
    assert data.fields("c.csv", content) == CLEAN
    assert not data.warnings


@pytest.mark.parametrize(
    ("content", "warning"),
    [
        ('My cases\nq,a\n"1,5 é",007\ntwo,\n', "c.csv:2: took this row as the header"),
        ('Cases,\nMay 2026,\n,\nq,a\n"1,5 é",007\ntwo,\n', "c.csv:4: took this row as the header"),
        ("Cases, May\n\nq;a\n1,5 é;007\ntwo;\n", "c.csv:3: took this row as the header"),
        (',q,a\n0,"1,5 é",007\n1,two,\n', "row numbers"),
        ('q,a\n"1,5 é",007\n\ufeffq,a\ntwo,\n', "c.csv:3: skipped a row that repeats"),
    ],
)
def test_what_is_skipped_is_told(data, content, warning):
    assert data.fields("c.csv", content) == CLEAN
    assert len(data.warnings) == 1 and warning in data.warnings[0]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ('q,a\n"x\ny",1\nx,y,z\n', "c.csv:4: this row has 3 cells"),
        ("q,a\nx,y,z\nu,v,w\n", "c.csv:2: this row has 3 cells"),
        ("q,a,,\nx,y,z,\n", "c.csv:2: this row has 3 cells"),
        ("question\nHello, world\nBye, now\n", "c.csv:2: this row has 2 cells"),
        ("sep=,\nq,a\nx,y\nTotal: 1\n", "c.csv:4: this row has 1 cell"),
        ('q,a\nx,"open\ny,z\n', "c.csv:2: a quote"),
        ("q,a,q\n1,2,3\n", 'c.csv:1: the header repeats "q"'),
        ("q,,a\nx,y,z\nu,v,w\n", "c.csv:2: column 2 has a value and no name"),
        (b"q,a\nx,y\n\xe9,z\n", "c.csv:3: this is not UTF-8"),
        ("q,a\nx,y\n".encode("utf-16"), 'encoding="utf-16"'),
        ("q,a\nx,y\n".encode("utf-16-le"), "UTF-16"),
    ],
)
def test_faults_name_their_line(data, content, expected):
    assert expected in data.error("c.csv", content)


def test_a_row_that_ends_early(data):
    assert data.fields("c.csv", "q,a,notes\nx,y\n") == [{"q": "x", "a": "y", "notes": ""}]
    assert "c.csv:2" in data.warnings[0]


def test_one_column_is_not_split(data):
    assert data.fields("c.csv", "code\na;b\nc;d\n") == [{"code": "a;b"}, {"code": "c;d"}]
    assert data.fields("c.tsv", "q\na,b\n") == [{"q": "a,b"}]


def test_a_huge_cell(data):
    assert len(data.fields("c.csv", 'q,a\n"' + "word\n" * 200_000 + '",1\n')[0]["q"]) == 1_000_000


def test_tsv_with_and_without_quoting(data):
    assert data.fields("c.tsv", 'q\ta\n"x\ny"\t1\n') == [{"q": "x\ny", "a": "1"}]
    assert data.fields("c.tsv", 'q\ta\n"Hi," I said\t1\n') == [{"q": '"Hi," I said', "a": "1"}]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_encodings_and_gzip(data, encoding):
    content = gzip.compress("q;a\n1,5 é;007\ntwo;\n".encode(encoding))
    assert data.fields("C.CSV.gz", content, encoding=encoding) == CLEAN
    assert "cannot be read" in data.error("c.csv.gz", content[:-12], encoding=encoding)


def test_columns_name_a_table_with_no_header(data):
    assert data.fields("c.csv", "1,5 é;007\ntwo;\n", columns=["q", "a"]) == CLEAN
    assert "columns= names 1 column" in data.error("c.csv", "x,y\n", columns=["q"])


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=200)
@given(
    st.lists(st.lists(st.text('xy1 ,;|\t"\n\r'), min_size=3, max_size=3), min_size=1, max_size=5),
    st.sampled_from(",;\t"),
)
@pytest.mark.slow
def test_whatever_a_csv_writer_wrote_reads_back(data, rows, delimiter):
    rows = [["x" + first, *rest] for first, *rest in rows]
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows([["q", "a", "n"], *rows])
    assert [list(record.values()) for record in data.fields("c.csv", text.getvalue())] == rows
