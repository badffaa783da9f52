import socket
from dataclasses import dataclass

import pydantic
import pytest

from trialkit.scorers import json_match, json_schema

PERSON = {"type": "object", "properties": {"age": {"type": "integer"}}, "required": ["age"]}


@dataclass
class Person:
    age: int


class Model(pydantic.BaseModel):
    age: int


@pytest.mark.parametrize("schema", [PERSON, Person, Model, dict[str, int]])
class TestSchemasAndTypes:
    @pytest.mark.parametrize(
        "output",
        ['{"age": 3}', {"age": 3}, Person(3), 'Here:\r\n```json\r\n{"age": 3}\r\n```\r\nDone', '```{"age": 3}```'],
    )
    def test_every_form_of_json_passes(self, schema, output):
        assert json_schema(output, schema).value is True

    @pytest.mark.parametrize(
        "output",
        [{"age": "3"}, {"age": True}, [], None, "", "{'age': 3}", '{"age": NaN}', '{"age": 3', "[" * 100_000, "\ud800",
         '```\n{"age": 3}\n```\n```\n{}\n```'],
        ids=lambda value: ascii(value)[:20],
    )  # fmt: skip
    def test_the_rest_fails(self, schema, output):
        score = json_schema(output, schema)
        assert score.value is False
        assert 0 < len(score.reason) < 500


def test_a_reason_gives_the_path():
    assert json_schema({"age": "x"}, PERSON).reason.startswith("$.age: ")
    assert "$[1]" in json_schema([{"age": 1}, {}], list[Model]).reason


def test_an_empty_schema_takes_any_json_but_not_prose():
    assert json_schema("0", {})
    assert not json_schema("hello", {})


def test_formats_drafts_and_local_references():
    assert not json_schema('"2026-13-01"', '{"format": "date"}')
    assert not json_schema(
        1, {"$schema": "http://json-schema.org/draft-04/schema#", "minimum": 1, "exclusiveMinimum": True}
    )
    assert not json_schema({}, {"$ref": "#/$defs/p", "$defs": {"p": PERSON}})


@pytest.mark.parametrize("schema", [None, "object", {"type": "text"}, {"age": "integer"}, [], 5, socket.socket])
def test_an_unusable_schema_is_an_error(schema):
    with pytest.raises(ValueError, match="JSON Schema"):
        json_schema("{}", schema)


def test_a_remote_reference_is_not_fetched():
    with socket.create_server(("127.0.0.1", 0)) as server:
        with pytest.raises(ValueError, match=r"\$defs"):
            json_schema({}, {"$ref": f"http://127.0.0.1:{server.getsockname()[1]}/schema.json"})
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_a_match_allows_more_keys_at_any_depth():
    output = '{"to": "SEA", "legs": [{"n": 1.0, "seat": "2A"}], "note": "```x```"}'
    assert json_match(output, {"legs": [{"n": 1}]})
    assert json_match(output, '{"to": "SEA"}')
    assert json_match(output, {"to": "JFK", "on": None}).reason == '$.to: expected "JFK", got "SEA"; $.on is missing'


@pytest.mark.parametrize(
    ("output", "expected"),
    [({"a": 1}, {"a": True}), ({"a": "1"}, {"a": 1}), ({"a": None}, {"a": 0}), ([1, 2], [1]), ([2, 1], [1, 2]),
     ({"a": 1}, {}), ([1], []), (None, {"a": 1}), ("no", {"a": 1})],
)  # fmt: skip
def test_a_match_fails(output, expected):
    assert json_match(output, expected).value is False


@pytest.mark.parametrize("expected", [None, "", "{a: 1}"])
def test_an_unusable_expected_value_is_an_error(expected):
    with pytest.raises(ValueError, match="give a dict"):
        json_match({}, expected)


@pytest.mark.parametrize(
    ("name", "valid", "invalid"),
    [
        ("date-time", "2024-02-29T23:59:60.5+01:00", ["tomorrow", "2023-02-29T10:00:00Z", "2024-01-01T10:00:00"]),
        ("time", "09:30:00Z", ["noon", "24:00:00Z", "09:30:00Z\n"]),
        ("duration", "P1DT0.5S", ["2 days", "P", "P1DT", "P1H"]),
        ("hostname", "api.example.com", ["", "two words", "-a.com", "a..com"]),
        ("uri", "https://example.com/a%20b?c=1#d", ["example.com", "https://example.com/a b", "a:%zz"]),
        ("regex", "^a+$", ["("]),
    ],
)
def test_standard_formats_are_checked(name, valid, invalid):
    schema = {"items": {"$ref": "#/$defs/item"}, "$defs": {"item": {"format": name}}}
    assert json_schema([valid, 5, None], schema)
    for text in invalid:
        assert name in json_schema([text], schema).reason


def test_a_standard_format_that_cannot_be_checked_is_an_error():
    with pytest.raises(ValueError, match='cannot check the format "iri"'):
        json_schema(["anything"], {"items": {"format": "iri"}})
    assert json_schema(["anything"], {"items": {"format": "password"}})
