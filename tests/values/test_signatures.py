"""Annotations that name a type which is imported only under TYPE_CHECKING."""

import sys
from textwrap import dedent

import pytest

import trialkit as tk
from trialkit.errors import UsageError
from trialkit.models.schemas import tool_definition

# Python 3.14 defers annotations by itself, in a different way. Earlier versions need the import.
HEADER = "from __future__ import annotations\n" if sys.version_info < (3, 14) else ""
HEADER += """
import xml
from dataclasses import dataclass
from typing import TYPE_CHECKING
import trialkit as tk
if TYPE_CHECKING:
    import xml.absent
    from absent import Missing
"""


def test_evals_scorers_and_fixtures_may_use_such_a_type(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    source = """
        @dataclass
        class Answer:
            text: Missing

        def cases() -> list[Missing]:
            return [{"n": "2", "word": "a", "words": ["b"], "other": 1}]

        @tk.fixture
        def client() -> Missing:
            return "c"

        @tk.cached
        def double(n: Missing) -> Answer:
            return Answer(n * 2)

        @tk.span("join")
        def join(parts: list[Missing]) -> Missing:
            return "".join(parts)

        @tk.eval(cases=cases)
        def demo(n: int, word: Missing | None, words: list[Missing], other: xml.absent.X, client: Missing) -> Missing:
            assert double(n) == Answer(4)
            return Answer(join([word, *words, client]))

        @demo.score
        def correct(output: Missing) -> Missing:
            return output["text"] == "abc"
    """
    (tmp_path / "deferred_eval.py").write_text(HEADER + dedent(source))
    for _ in range(2):  # The second run reads the cache.
        (trial,) = tk.run("deferred_eval.py").trials()
        assert trial["status"] == "passed", trial["error"]


def test_a_tool_needs_only_the_types_of_its_parameters():
    namespace = {}
    exec(HEADER + "def add(n: int) -> Missing: ...\ndef find(query: list[Missing]) -> int: ...", namespace)
    assert tool_definition(namespace["add"])["parameters"]["properties"] == {"n": {"type": "integer"}}
    with pytest.raises(UsageError, match=r'"find" cannot describe its parameter "query".*Missing'):
        tool_definition(namespace["find"])
