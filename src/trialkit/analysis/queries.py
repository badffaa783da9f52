"""Picks stored trials out, and gives them as rows."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Annotated, Any, NamedTuple

import msgspec

from trialkit.records.cases import Case, Variant
from trialkit.records.flags import flag
from trialkit.records.runs import Run
from trialkit.records.trial_summaries import TrialSummary
from trialkit.records.trials import GradedTrial, Job, TrialStatus
from trialkit.records.usage import Spend
from trialkit.store.database import Store
from trialkit.store.trials import TrialKey
from trialkit.values.jsonable import to_text
from trialkit.values.record import Record


class TrialFilter(Record, kw_only=True, forbid_unknown_fields=True):
    status: Annotated[list[TrialStatus], flag("Filters", "With this status. Repeatable.")] = []
    eval: Annotated[list[str], flag("Filters", "Of this eval. Repeatable.")] = []
    case: Annotated[list[str], flag("Filters", "Of this case. Repeatable.")] = []
    axis: Annotated[dict[str, Any], flag("Filters", "AXIS=VALUE. Repeatable.")] = {}
    text: Annotated[str | None, flag("Filters", "With this text in its case, output, reasons, logs or spans.")] = None
    error: Annotated[str | None, flag("Filters", "With this text in its error, or a scorer's.")] = None

    def admits(self, variant: Variant) -> bool:
        return all(axis in variant and _same(variant[axis], value) for axis, value in self.axis.items())

    def covers(self, eval: str, variant: Variant) -> bool:
        return (not self.eval or eval in self.eval) and self.admits(variant)


def _same(label: Any, given: Any) -> bool:
    """A label against what was typed for it, where 0.5 may be "0.50", and true may be "True"."""
    if isinstance(given, str) and isinstance(label, bool):
        return given.lower() == to_text(label)
    if isinstance(given, str) and isinstance(label, int | float):
        with suppress(ValueError):
            return label == (int(given) if given.isdigit() else float(given))
    return to_text(label) == to_text(given)


class FoundTrial(NamedTuple):
    """A stored trial, or one that was planned and cancelled. What is large is read on demand."""

    store: Store
    run: Run
    place: TrialKey
    case_id: str
    summary: TrialSummary

    @property
    def eval(self) -> str:
        return self.run.evals[self.place.eval].name

    @property
    def variant(self) -> Variant:
        return self.run.evals[self.place.eval].variants[self.place.variant]

    def case(self) -> Case:
        return self.store.cases.get_at(self.run.evals[self.place.eval].dataset, self.place.position)

    def result(self) -> GradedTrial:
        stored = self.store.trials.get(self.summary.id)
        return stored or GradedTrial(
            Job(self.summary.id, self.eval, self.case(), self.variant, self.summary.repeat).new_trial()
        )

    def row(self) -> dict[str, Any]:
        """A line of `trials --format jsonl`."""
        result, brief = self.result(), self.summary
        trial, error, spend = result.trial, result.error, brief.spend.get("system", Spend())
        return {
            "id": brief.id,
            "run": self.run.id,
            "eval": self.eval,
            "case": self.case_id,
            "variant": self.variant,
            "repeat": brief.repeat,
            "status": brief.status,
            "output": trial.output,
            "scores": brief.scores,
            "error": error and str(error),
            "error_source": error and error.source,
            "reason": trial.reason
            or "; ".join(": ".join(filter(None, fault)) for fault in result.iter_failure_causes())
            or None,
            "reasons": {m: str(g.error or g.reason) for m, g in result.effective_grades.items() if g.reason or g.error},
            "tries": [str(failure) for failure in trial.retried_errors],
            "fields": self.case().fields,
            "outputs": {name: output.value for name, output in trial.outputs.items()},
            "metrics": {name: metric.value for name, metric in brief.metrics.items()},
            "duration": brief.duration,
            "usage": msgspec.to_builtins(spend.usage),
            "cost": msgspec.to_builtins(spend.cost),
        }


def find_trials(store: Store, run: Run, wanted: TrialFilter) -> Iterator[FoundTrial]:
    """By eval, variant, case and repeat. While a run is going, its trials that are still to come are left out."""
    for index, info in enumerate(run.evals):
        for at, variant in enumerate(info.variants):
            if not wanted.covers(info.name, variant):
                continue
            for position, (case, briefs) in enumerate(store.trials.by_case(run, index, at)):
                for brief in briefs if not wanted.case or case in wanted.case else ():
                    found = FoundTrial(store, run, TrialKey(index, at, position), case, brief)
                    if matches(found, wanted):
                        yield found


def matches(found: FoundTrial, wanted: TrialFilter) -> bool:
    status = found.summary.status
    if (wanted.status and status not in wanted.status) or (status == "cancelled" and found.run.state == "running"):
        return False
    if wanted.error is not None and not _holds(_errors(found), wanted.error):
        return False
    if not wanted.text:
        return True
    result = found.result()
    trial = result.trial
    parts = [found.case().fields, trial.output, trial.reason, _errors(found)]
    parts += [[grade.reason for grade in result.grades], [(check.name, check.reason) for check in trial.checks]]
    parts += [[(log.text, log.data) for log in trial.logs], [output.value for output in trial.outputs.values()]]
    return _holds([*parts, [(span.name, span.input, span.output) for span in trial.spans]], wanted.text)


def _errors(found: FoundTrial) -> list[str]:
    """With those of optional scorers, which leave the trial's status as it is."""
    if found.summary.status != "errored" and not found.summary.scorer_errors:
        return []
    result = found.result()
    return [
        str(error) for error in (result.error, *(grade.error for grade in result.effective_grades.values())) if error
    ]


def _holds(data: Any, text: str) -> bool:
    if isinstance(data, dict | list | tuple):
        return any(_holds(each, text) for each in (data.values() if isinstance(data, dict) else data))
    return data is not None and text.casefold() in to_text(data).casefold()
