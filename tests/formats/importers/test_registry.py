"""A new importer is one class and one entry in the registry."""

import gzip
import json

import pytest
from support.exchanging import imported as imported
from support.exchanging import results_of

import trialkit as tk
from trialkit.datasets import limits
from trialkit.formats.importers import registry
from trialkit.records.trials import GradedTrial, Trial


class ToyImporter:
    """Reads JSON Lines of made-up traces as a stream, and recognises them by their content."""

    name = "toy"
    description = "a file of toy traces"
    extensions = (".jsonl", ".toy")

    def matches(self, source):
        return "toy_trace" in source.first_json_line

    def read(self, source, builder):
        for _, trace in source.read_json_lines():
            trial = Trial(id="", eval="traces", case=trace["toy_trace"], ended="returned", output=trace["answer"])
            grade = builder.make_grade("feedback", trace["thumbs_up"])
            builder.add(GradedTrial(trial, (grade,)), {"question": trace["question"]})


TRACES = [
    {"toy_trace": "t1", "question": "2 + 2?", "answer": "4", "thumbs_up": 1},
    {"toy_trace": "t2", "question": "3 + 3?", "answer": "7", "thumbs_up": 0},
]
LINES = "".join(json.dumps(trace) + "\n" for trace in TRACES)


@pytest.fixture(autouse=True)
def register_toy_importer(monkeypatch):
    monkeypatch.setattr(registry, "IMPORTERS", [ToyImporter(), *registry.IMPORTERS])


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("traces.jsonl", LINES),
        ("traces.json", LINES),
        ("no_extension", "\ufeff\n" + LINES),
        ("traces.toy.gz", gzip.compress(LINES.encode(), mtime=0)),
    ],
)
def test_a_registered_importer_is_chosen_by_content(imported, monkeypatch, name, content):
    # The limit on JSON documents, which are parsed whole, must not apply to a streaming importer.
    monkeypatch.setitem(limits.MAX_BYTES_BY_FORMAT, "json", 10)
    run = imported(name, content)
    assert run.record.imported == "toy"
    outcomes = {result.trial.case: (result.trial.output, result.status) for result in results_of(run)}
    assert outcomes == {"t1": ("4", "passed"), "t2": ("7", "failed")}


def test_other_files_with_the_same_extension_are_still_tables(imported):
    assert imported("results.jsonl", '{"id": 1, "score": 1}\n').record.imported == "table"


def test_naming_a_column_forces_the_table_importer(imported):
    assert imported("traces.jsonl", LINES, case="toy_trace", score=["thumbs_up"]).record.imported == "table"


def test_an_unknown_format_lists_every_registered_one(imported):
    with pytest.raises(tk.UsageError, match="not in a format that trialkit can import") as raised:
        imported("notes.txt", "hello")
    for expected in ("a bundle", "a file of toy traces (.jsonl, .toy)", "an Inspect log (.eval, .json)", "a table"):
        assert expected in str(raised.value)


@pytest.mark.parametrize(
    ("last_line", "message"),
    [
        ('{"toy_trace": "t3"}', "cannot be read as a file of toy traces: it lacks 'answer'"),
        ('{"toy_trace": "t3", "ans', "traces.jsonl:3: this line is not a valid JSON record"),
    ],
)
def test_malformed_data_is_reported_and_nothing_is_stored(imported, tmp_path, last_line, message):
    with pytest.raises(tk.UsageError, match=message):
        imported("traces.jsonl", LINES + last_line)
    assert not (tmp_path / "store").exists()
