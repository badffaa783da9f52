"""Turns a row of a CSV file into a test. Columns whose names start with "__" are special. The rest are variables."""

import csv
import math
import re

from trialkit.errors import did_you_mean
from trialkit.promptfoo.assertions.registry import ASSERTION_TYPES
from trialkit.promptfoo.js_values import to_number
from trialkit.promptfoo.positions import ConfigDict, Position, place_at
from trialkit.promptfoo.problems import Problems
from trialkit.promptfoo.scripts.loading import is_script_reference
from trialkit.values.json_data import Json

# A cell that names a type which trialkit lacks must be refused, and not taken for the expected text.
_OTHER_TYPES = """
    agent-rubric bleu classifier contains-html contains-sql contains-xml context-recall context-relevance
    conversation-relevance finish-reason g-eval gleu guardrails is-html is-refusal is-sql is-valid-function-call
    is-valid-openai-function-call is-valid-openai-tools-call is-xml levenshtein meteor model-graded-closedqa
    model-graded-factuality moderation perplexity perplexity-score pi rouge-l rouge-n rouge-s ruby search-rubric
    similar:cosine similar:dot similar:euclidean skill-used tool-call-f1 trace-error-spans trace-span-count
    trace-span-duration trajectory:goal-success trajectory:step-count trajectory:tool-args-match
    trajectory:tool-sequence trajectory:tool-used webhook word-count
"""
_TYPE_NAMES = "|".join(sorted({*ASSERTION_TYPES, *_OTHER_TYPES.split()}, key=len, reverse=True))
_ASSERTION = re.compile(
    rf"(?P<not>not-)?(?P<type>{_TYPE_NAMES})(\((?P<threshold>\d+(\.\d+)?)\))?(:(?P<value>.*))?", re.DOTALL
)
_PREFIXES = {"fn:": "javascript", "eval:": "javascript", "grade:": "llm-rubric", "llm-rubric:": "llm-rubric"}
_TYPES_WITH_THRESHOLD = re.compile(
    r"answer-relevance|classifier|context-.*|cost|latency|levenshtein|perplexity.*|rouge-.|starts-with"
)
_THRESHOLD_COLUMN = re.compile(r"__config:__expected(?P<number>[1-9]\d*)?:threshold")
_COLUMNS = ("__expected", "__description", "__providerOutput", "__prefix", "__suffix", "__metric", "__threshold")


def read_row(row: ConfigDict, problems: Problems) -> ConfigDict:
    test: Json = {"vars": {}, "assert": [], "options": {}, "metadata": {}}
    header_position = Position(row.position.file, 1)
    thresholds = {}
    for column, cell in row.items():
        if cell.startswith("__expected"):
            problems.add(row.position, "this row looks like the header, which must be the first row")
        elif not column and not cell:
            continue  # A separator at the end of each line.
        elif not column.startswith("__"):
            test["vars"][column] = cell
            if f"_{column}".startswith(_COLUMNS):
                problems.add(header_position, f'the column "{column}" needs two underscores')
        elif not cell.strip():
            continue
        elif column.startswith("__expected"):
            test["assert"].append(parse_assertion(cell.strip()))
        elif column in ("__prefix", "__suffix"):
            test["options"][column.removeprefix("__")] = cell
        elif column in ("__description", "__providerOutput"):
            test[column.removeprefix("__")] = cell
        elif column == "__threshold":
            test["threshold"] = _read_number(cell, column, row.position, problems)
        elif column.startswith("__metadata:"):
            test["metadata"] |= _read_metadata(column.removeprefix("__metadata:"), cell)
        elif match := _THRESHOLD_COLUMN.fullmatch(column):
            thresholds[int(match["number"] or 1)] = _read_number(cell, column, row.position, problems)
        elif column != "__metric":
            problems.unsupported(header_position, f'the column "{column}"', did_you_mean(column, _COLUMNS).strip())

    for number, assertion in enumerate(test["assert"], start=1):
        if row.get("__metric"):
            assertion["metric"] = row["__metric"]
        if number in thresholds:
            assertion["threshold"] = thresholds[number]
    placed: ConfigDict = place_at(test, row.position)
    return placed


def parse_assertion(cell: str) -> Json:
    """Read a cell such as "contains: Paris" or "similar(0.9): Paris". Text with no type must equal the output."""
    for prefix, assertion_type in _PREFIXES.items():
        if cell.startswith(prefix):
            value = cell.removeprefix(prefix)
            return {"type": assertion_type, "value": value if assertion_type == "llm-rubric" else value.strip()}
    if cell.startswith("file://") and is_script_reference(cell):
        return {"type": "python" if ".py" in cell else "javascript", "value": cell}
    match = _ASSERTION.fullmatch(cell)
    if match is None:
        return {"type": "equals", "value": cell}

    name = match["type"]
    assertion: Json = {"type": (match["not"] or "") + name}
    value = (match["value"] or "").strip()
    if value and name.endswith(("contains-all", "contains-any")):
        assertion["value"] = _split_list(value)
    elif value:
        assertion["value"] = value
    if match["threshold"]:
        assertion["threshold"] = float(match["threshold"])
    elif name == "similar":
        assertion["threshold"] = 0.8
    elif _TYPES_WITH_THRESHOLD.fullmatch(name):
        assertion["threshold"] = 0.75
    return assertion


def _split_list(text: str) -> list[str]:
    """Items are separated by commas. One that holds a comma is in double quotes."""
    one_line = re.sub(r"\s*[\r\n]\s*", " ", text)
    items = next(csv.reader([one_line.replace('\\"', '""')], skipinitialspace=True))
    return [item.strip() for item in items if item.strip()]


def _read_metadata(key: str, cell: str) -> Json:
    if not key.endswith("[]"):
        return {key: cell}
    return {key.removesuffix("[]"): [item.strip().replace("\\,", ",") for item in re.split(r"(?<!\\),", cell)]}


def _read_number(cell: str, column: str, position: Position, problems: Problems) -> float:
    number = to_number(cell)
    if not math.isfinite(number):
        problems.add(position, f'{column} must be a number such as 0.8, not "{cell}"')
        return 0
    return number
