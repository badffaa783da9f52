"""The trial search that the command line and the Python API share.

`store.trial_queries` narrows the trials down in SQL. This module applies the filters that need a trial's content.
"""

import heapq
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Annotated, Any, NamedTuple

import msgspec
from msgspec.structs import replace

from trialkit.analysis.trial_text import iter_texts, list_errors, list_searchable_values
from trialkit.records.cases import Case, Variant
from trialkit.records.flags import flag
from trialkit.records.runs import EvalInfo, Run
from trialkit.records.spans import Span
from trialkit.records.trial_summaries import TrialSummary, summarize_trial
from trialkit.records.trials import GradedTrial, Job, TrialStatus
from trialkit.records.usage import Spend
from trialkit.store.database import Store
from trialkit.store.trial_queries import get_case_id, iter_unstored_trials, query_summaries
from trialkit.store.trials import TrialKey
from trialkit.values.jsonable import to_text
from trialkit.values.record import Record

_VERDICTS = {"pass": True, "yes": True, "fail": False, "no": False}


class TrialFilter(Record, kw_only=True, forbid_unknown_fields=True):
    """Which trials to select. A trial must match every field that is set."""

    status: Annotated[list[TrialStatus], flag("Filters", "With this status. Repeatable.")] = []
    eval: Annotated[list[str], flag("Filters", "Of this eval. Repeatable.")] = []
    case: Annotated[list[str], flag("Filters", "Of this case. Repeatable.")] = []
    axis: Annotated[dict[str, Any], flag("Filters", "AXIS=VALUE. Repeatable.")] = {}
    text: Annotated[str | None, flag("Filters", "With this text in its case, output, reasons, logs or spans.")] = None
    error: Annotated[str | None, flag("Filters", "With this text in its error, or a scorer's.")] = None
    score: Annotated[dict[str, str], flag("Filters", "NAME=pass or NAME=fail (or yes, no). Repeatable.")] = {}

    def __post_init__(self) -> None:
        for name, verdict in self.score.items():
            if verdict.lower() not in _VERDICTS:
                raise ValueError(f'the score "{name}" can be filtered by pass, fail, yes or no, not "{verdict}"')

    def matches_variant(self, variant: Variant) -> bool:
        """Return whether a variant matches the `axis` filter."""
        return all(axis in variant and _label_equals(variant[axis], value) for axis, value in self.axis.items())

    def matches_eval_and_variant(self, eval: str, variant: Variant) -> bool:
        """Return whether an eval and variant match the `eval` and `axis` filters."""
        if self.eval and eval not in self.eval:
            return False
        return self.matches_variant(variant)

    def split_grading(self, info: EvalInfo) -> tuple["TrialFilter", Variant] | None:
        """Return this filter without an eval's grading axes, and the values that it selects on those axes.

        Return None if the eval's grading matrix has no such values.
        """
        grading_axes = {axis for cell in info.grading for axis in cell if axis not in info.variants[0]}
        on_grading = {axis: value for axis, value in self.axis.items() if axis in grading_axes}
        if not on_grading:
            return self, {}
        others = {axis: value for axis, value in self.axis.items() if axis not in grading_axes}
        for cell in info.grading:
            if TrialFilter(axis=on_grading).matches_variant(cell):
                return replace(self, axis=others), {axis: cell[axis] for axis in on_grading}
        return None

    def matches_eval(self, info: EvalInfo) -> bool:
        """Return whether any of an eval's variants matches the `eval` and `axis` filters, grading axes included."""
        split = self.split_grading(info)
        if split is None:
            return False
        on_run_axes, _ = split
        return any(on_run_axes.matches_eval_and_variant(info.name, variant) for variant in info.variants)


def _label_equals(label: Any, typed: Any) -> bool:
    """Compare an axis value with what was typed for it. 0.5 may be typed as "0.50", and true as "True"."""
    if isinstance(typed, str) and isinstance(label, bool):
        return typed.lower() == to_text(label)
    if isinstance(typed, str) and isinstance(label, int | float):
        with suppress(ValueError):
            number = int(typed) if typed.isdigit() else float(typed)
            return label == number
    return to_text(label) == to_text(typed)


class FoundTrial(NamedTuple):
    """A stored trial, or one that was planned and never ran. Its case and its full record are read on demand."""

    store: Store
    run: Run
    key: TrialKey
    case_id: str
    summary: TrialSummary
    grading: Variant | None = None
    """Values of grading axes. If it is set, the grades that other values gave are left out."""

    def graded_with(self, grading: Variant) -> "FoundTrial":
        """Return the trial with the scores and the status that it has under these values of the grading axes alone."""
        narrowed = self._replace(grading=(self.grading or {}) | grading)
        return narrowed._replace(summary=summarize_trial(narrowed.result()))

    @property
    def eval(self) -> str:
        return self.run.evals[self.key.eval].name

    @property
    def variant(self) -> Variant:
        return self.run.evals[self.key.eval].variants[self.key.variant]

    def case(self) -> Case:
        return self.store.cases.get_at(self.run.evals[self.key.eval].dataset, self.key.position)

    def result(self) -> GradedTrial:
        """Read the trial and its grades. One that never ran gets an empty record."""
        stored = self.store.trials.get(self.summary.id)
        if stored and self.grading:
            grades = [grade for grade in stored.grades if variants_agree(grade.grading, self.grading)]
            return replace(stored, grades=tuple(grades))
        if stored:
            return stored
        job = Job(self.summary.id, self.eval, self.case(), self.variant, self.summary.repeat)
        return GradedTrial(job.new_trial())

    def row(self) -> dict[str, Any]:
        """Return the trial as a line of `trials --format jsonl`."""
        summary = self.summary
        result = self.result()
        trial = result.trial
        error = result.error
        spend = summary.spend.get("system", Spend())
        grade_reasons = {
            measure: str(grade.error or grade.reason)
            for measure, grade in result.effective_grades.items()
            if grade.error or grade.reason
        }
        return {
            "id": summary.id,
            "run": self.run.id,
            "eval": self.eval,
            "case": self.case_id,
            "variant": self.variant,
            "repeat": summary.repeat,
            "status": summary.status,
            "output": trial.output,
            "scores": result.partial_scores | summary.scores,
            "error": str(error) if error else None,
            "error_source": error.source if error else None,
            "reason": trial.reason or join_failure_causes(list(result.iter_failure_causes())) or None,
            "reasons": grade_reasons,
            "tries": [str(failure) for failure in trial.retried_errors],
            "fields": self.case().fields,
            "outputs": {name: output.value for name, output in trial.outputs.items()},
            "metrics": {name: metric.value for name, metric in summary.metrics.items()},
            "duration": summary.duration,
            "usage": msgspec.to_builtins(spend.usage),
            "cost": msgspec.to_builtins(spend.cost),
            "cache_hits": _count_cache_hits(trial.spans),
            "stars": {measure: grade.value_text for measure, grade in result.effective_grades.items() if grade.scale},
        }


def _count_cache_hits(spans: Sequence[Span]) -> int:
    """Count the system's model calls and cached functions that were replayed, but not the calls inside those."""
    hits = 0
    replayed_ids = set()
    for span in spans:  # A parent always comes before its children.
        if span.parent in replayed_ids:
            replayed_ids.add(span.id)
        elif _was_replayed(span) and span.purpose == "system":
            replayed_ids.add(span.id)
            hits += 1
    return hits


def _was_replayed(span: Span) -> bool:
    if span.call:
        return span.call.cached
    return span.kind == "cached" and bool(span.attributes.get("cached"))


def variants_agree(first: Variant, second: Variant) -> bool:
    """Return whether two variants have the same value on every axis that they both have."""
    return all(first[axis] == second[axis] for axis in first.keys() & second.keys())


def join_failure_causes(causes: Sequence[tuple[str, str]]) -> str:
    """Return pairs of a cause and its detail as `cause: detail; cause: detail`."""
    return "; ".join(": ".join(filter(None, cause_and_detail)) for cause_and_detail in causes)


def find_trials(store: Store, run: Run, wanted: TrialFilter) -> Iterator[FoundTrial]:
    """Yield the matching trials by eval, variant, case and repeat.

    Trials that never ran are included as cancelled, unless the run is still running and may yet run them.
    """
    for eval_index, info in enumerate(run.evals):
        split = wanted.split_grading(info)
        if split is None:
            continue
        on_run_axes, grading = split
        if not grading:
            yield from _find_trials_of_eval(store, run, eval_index, wanted)
            continue
        # A trial's status, errors and reasons depend on its grades, so these filters apply after the grading axes do.
        for found in _find_trials_of_eval(
            store, run, eval_index, replace(on_run_axes, status=[], error=None, score={})
        ):
            narrowed = found.graded_with(grading)
            if _matches_content(narrowed, wanted):
                yield narrowed


def _find_trials_of_eval(store: Store, run: Run, eval_index: int, wanted: TrialFilter) -> Iterator[FoundTrial]:
    info = run.evals[eval_index]
    for variant_index, variant in enumerate(info.variants):
        if not wanted.matches_eval_and_variant(info.name, variant):
            continue
        stored = _search_stored_trials(store, run, wanted, eval_index, variant_index)
        unstored = _search_unstored_trials(store, run, wanted, eval_index, variant_index)
        for found in heapq.merge(stored, unstored, key=lambda found: (found.key, found.summary.repeat)):
            if not _is_pending(found):
                yield found


def _search_stored_trials(store: Store, run: Run, wanted: TrialFilter, eval: int, variant: int) -> Iterator[FoundTrial]:
    info = run.evals[eval]
    candidates = query_summaries(
        store.db,
        run,
        status=wanted.status[0] if len(wanted.status) == 1 else "",
        eval=eval,
        variant=variant,
        positions=range(info.cases),  # A run that stopped early may have stored trials past its last case.
        may_contain=wanted.text or "",
    )
    for key, summary in candidates:
        found = FoundTrial(store, run, key, get_case_id(store.db, info.dataset, key.position), summary)
        if _matches_case(found, wanted) and _matches_content(found, wanted):
            yield found


def _search_unstored_trials(
    store: Store, run: Run, wanted: TrialFilter, eval: int, variant: int
) -> Iterator[FoundTrial]:
    if wanted.status and "cancelled" not in wanted.status:
        return
    for key, case_id, summary in iter_unstored_trials(store.db, run, eval, variant):
        found = FoundTrial(store, run, key, case_id, summary)
        if _matches_case(found, wanted) and _matches_content(found, wanted):
            yield found


def matches(found: FoundTrial, wanted: TrialFilter) -> bool:
    """Return whether a trial matches the `status`, `error`, `score` and `text` filters."""
    return not _is_pending(found) and _matches_content(found, wanted)


def _is_pending(found: FoundTrial) -> bool:
    return found.summary.status == "cancelled" and found.run.state == "running"


def _matches_case(found: FoundTrial, wanted: TrialFilter) -> bool:
    return not wanted.case or found.case_id in wanted.case


def _matches_content(found: FoundTrial, wanted: TrialFilter) -> bool:
    if wanted.status and found.summary.status not in wanted.status:
        return False
    if wanted.error is not None and not _contains(_list_errors(found), wanted.error):
        return False
    if wanted.score and not _matches_scores(found, wanted.score):
        return False
    if not wanted.text or wanted.text == found.case_id:
        return True
    return _contains(list_searchable_values(found.case(), found.result()), wanted.text)


def _matches_scores(found: FoundTrial, verdicts: dict[str, str]) -> bool:
    """A trial with no verdict for a score matches neither pass nor fail. In a grading matrix, any cell may match."""
    grades = found.result().effective_grades.values()
    for name, verdict in verdicts.items():
        wanted = _VERDICTS[verdict.lower()]
        if not any(grade.name == name and grade.passed is wanted for grade in grades):
            return False
    return True


def _list_errors(found: FoundTrial) -> list[str]:
    """The trial's record is read only if its summary says that there is an error."""
    if found.summary.status != "errored" and not found.summary.scorer_errors:
        return []
    return list_errors(found.result())


def _contains(data: Any, text: str) -> bool:
    """Search nested values for text, ignoring case."""
    folded = text.casefold()
    return any(folded in each for each in iter_texts(data))
