"""Importing the file that `promptfoo eval -o FILE.json` writes.

Each row of its results becomes a trial. A row's test becomes the case, and its provider and prompt become the variant.
"""

import ntpath
import posixpath
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from trialkit.formats.importers.conversions import make_cost, make_failure, parse_timestamp
from trialkit.formats.importers.run_builder import Json, RunBuilder
from trialkit.formats.importers.source import ImportSource
from trialkit.promptfoo.positions import map_strings
from trialkit.promptfoo.testcases.identity import CaseNamer, list_fields
from trialkit.records.failures import Failure
from trialkit.records.scores import Grade
from trialkit.records.spans import ModelCallInfo, Span
from trialkit.records.trials import GradedTrial, Trial
from trialkit.records.usage import Usage
from trialkit.values.json_data import read_count
from trialkit.values.jsonable import to_text
from trialkit.values.text import pluralize

_FAILURE_REASON_ERROR = 2
_STACK_FRAME_PREFIX = "    at "


class _TestCase(NamedTuple):
    """The case that a promptfoo test becomes."""

    id: str
    fields: Json


class PromptfooImporter:
    """Reads promptfoo's JSON output."""

    name = "promptfoo"
    description = "promptfoo's output"
    extensions: tuple[str, ...] = (".json",)

    def matches(self, source: ImportSource) -> bool:
        summary = source.json_object.get("results")
        if not isinstance(summary, dict):
            return False
        return isinstance(summary.get("results"), list) and "stats" in summary

    def read(self, source: ImportSource, builder: RunBuilder) -> None:
        summary = source.json_object["results"]
        rows = sorted(summary["results"], key=lambda row: (row["testIdx"], row["promptIdx"]))
        config = source.json_object.get("config") or {}
        cases = _identify_cases(rows, config.get("basePath"))
        variants = _identify_variants(rows)
        started = parse_timestamp(summary.get("timestamp"))

        unscored_count = 0
        for row in rows:
            case = cases[row["testIdx"]]
            trial = _build_trial(row, case.id, variants[row["promptIdx"]], started)
            grades: tuple[Grade, ...] = ()
            if trial.ended == "returned":
                grades = tuple(_build_grades(row, builder))
                if not grades:
                    unscored_count += 1
            builder.add(GradedTrial(trial, grades), case.fields, auto_repeat=True)

        if unscored_count:
            results = pluralize(unscored_count, "result")
            builder.warn(f"{results} had no assertions: promptfoo counts a pass, and here it is unscored")


def _identify_cases(rows: list[Json], config_folder: str | None) -> dict[int, _TestCase]:
    """Return the case for each test index.

    promptfoo gives every repeat a test index of its own, so repeats are recognised by having the same definition.
    """
    cases: dict[int, _TestCase] = {}
    namer = CaseNamer()
    for row in rows:
        if row["testIdx"] not in cases:
            test = row["testCase"]
            if config_folder:
                test = test | {"vars": _make_paths_relative(test.get("vars") or {}, config_folder)}
            cases[row["testIdx"]] = _TestCase(namer.choose_id(test), list_fields(test))
    return cases


def _make_paths_relative(variables: Json, config_folder: str) -> Json:
    """promptfoo stores the absolute path of a `file://` variable, which would tie a case's id to one machine."""
    paths = posixpath if config_folder.startswith("/") else ntpath

    def make_relative(text: str, _: object) -> str:
        path = text.removeprefix("file://")
        if path == text or not paths.isabs(path) or paths.splitdrive(path)[0] != paths.splitdrive(config_folder)[0]:
            return text
        relative_path = paths.relpath(path, config_folder).replace(paths.sep, "/")
        return f"file://{relative_path}"

    relative: Json = map_strings(variables, make_relative)
    return relative


def _identify_variants(rows: list[Json]) -> dict[int, Json]:
    """Return the variant for each prompt index, which stands for one pair of a provider and a prompt."""
    first_rows: dict[int, Json] = {}
    for row in rows:
        first_rows.setdefault(row["promptIdx"], row)

    variants = {}
    occurrences: Counter[tuple[str, str]] = Counter()
    for prompt_index in sorted(first_rows):
        row = first_rows[prompt_index]
        provider = row["provider"].get("label") or row["provider"]["id"]
        prompt = row["prompt"]["label"]
        # Two providers may differ in nothing but their configuration, so a repeated name gets a suffix.
        occurrences[provider, prompt] += 1
        if occurrences[provider, prompt] > 1:
            provider = f"{provider}-{occurrences[provider, prompt]}"
        variants[prompt_index] = {"provider": provider, "prompt": prompt}
    return variants


def _build_trial(row: Json, case_id: str, variant: Json, started: float) -> Trial:
    error = _find_error(row)
    response = row.get("response") or {}
    duration = (row.get("latencyMs") or 0) / 1000
    return Trial(
        id="",
        eval="promptfoo",
        case=case_id,
        variant=variant,
        ended="returned" if error is None else "errored",
        output=response.get("output"),
        error=error,
        started=started,
        duration=duration,
        spans=tuple(_build_spans(row, started, duration)),
    )


def _find_error(row: Json) -> Failure | None:
    # A failed assertion also fills in "error", but then the row has a grading result.
    failed_before_grading = bool(row.get("error")) and not row.get("gradingResult")
    if row.get("failureReason") != _FAILURE_REASON_ERROR and not failed_before_grading:
        return None

    # The text is a JavaScript error: a message, which may be followed by a stack trace.
    text = to_text(row.get("error") or "").removeprefix("Error: ")
    message, _, stack = text.partition("\n" + _STACK_FRAME_PREFIX)
    if stack:
        stack = _STACK_FRAME_PREFIX + stack
    return make_failure(message, stack)


def _build_grades(row: Json, builder: RunBuilder) -> Iterator[Grade]:
    """Yield a row's grades, or nothing if its test has no assertions.

    Only promptfoo's own verdict is required, because a test with a threshold can pass while an assertion fails.
    """
    grading = row.get("gradingResult") or {}
    assertions = grading.get("componentResults") or ()
    if row["success"] and not assertions and not row["testCase"].get("assert"):
        return

    reasons = [grading.get("reason") or ""]
    for assertion in assertions:
        if not assertion["pass"]:
            reasons.append(assertion.get("reason") or "")
    unique_reasons = dict.fromkeys(reasons)
    yield Grade("pass", value=float(row["success"]), passed=row["success"], reason="\n".join(unique_reasons))
    yield builder.make_grade("score", row.get("score"), required=False)

    named_scores = row.get("namedScores") or {}
    for name, value in named_scores.items():
        if name in ("pass", "score"):
            name = f"named {name}"
        yield builder.make_grade(name, value, required=False)


def _build_spans(row: Json, started: float, duration: float) -> Iterator[Span]:
    """Yield a span for the call to the provider, and one for all the calls of model-graded assertions."""
    response = row.get("response")
    if response:
        call = ModelCallInfo(
            model=row["provider"]["id"],
            usage=_convert_usage(response.get("tokenUsage") or {}, succeeded=not response.get("error")),
            # promptfoo writes a cost of 0 when it does not know the price.
            cost=make_cost(row.get("cost") or None),
            cached=bool(response.get("cached")),
        )
        yield Span(
            id=1,
            name=call.model,
            kind="model",
            start=started,
            duration=duration,
            input=[{"role": "user", "content": row["prompt"]["raw"]}],
            output=response.get("output"),
            call=call,
        )

    grading = row.get("gradingResult") or {}
    grader_tokens = grading.get("tokensUsed") or {}
    if read_count(grader_tokens, "total"):
        call = ModelCallInfo(model="grader", usage=_convert_usage(grader_tokens, succeeded=True))
        yield Span(id=2, name=call.model, kind="model", purpose="judge", start=started, duration=0.0, call=call)


def _convert_usage(tokens: Json, succeeded: bool) -> Usage:
    calls = read_count(tokens, "numRequests")
    if calls == 0 and succeeded:
        calls = 1
    details = tokens.get("completionDetails")
    return Usage(
        calls=calls,
        input_tokens=read_count(tokens, "prompt"),
        output_tokens=read_count(tokens, "completion"),
        cache_read_tokens=read_count(details, "cacheReadInputTokens"),
        cache_write_tokens=read_count(details, "cacheCreationInputTokens"),
        reasoning_tokens=read_count(details, "reasoning"),
    )
