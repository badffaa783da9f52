"""The page that lists a run's trials in a table that can be searched, filtered and sorted."""

from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from trialkit.analysis.queries import FoundTrial
from trialkit.analysis.trial_text import iter_texts, list_errors
from trialkit.pages.filters import preview_case
from trialkit.pages.groups import find_groups_by_trial
from trialkit.pages.query import ROWS_PER_PAGE, Query, get_page_number
from trialkit.pages.site import Page, Site
from trialkit.pages.trial_selection import TrialSelection, iter_result_options, list_axis_values, read_page
from trialkit.records.cases import format_variant
from trialkit.records.runs import Run
from trialkit.records.trials import GradedTrial
from trialkit.records.usage import Spend
from trialkit.views.variant_names import shorten_variant

_MAX_COLUMNS = 12  # This applies separately to scores, metrics and recorded outputs.
_MAX_EXPORTED_SEARCH_CHARACTERS = 2000


class _TrialRow(NamedTuple):
    """A row in the table."""

    found: FoundTrial
    input_preview: str
    result: GradedTrial
    groups: list[str]
    """For an export: the groups that the trial is in."""

    @property
    def spend(self) -> Spend | None:
        """That of the app under test, or None if it called no model."""
        spend = self.found.summary.spend.get("system")
        return spend if spend and spend.usage.calls else None

    @property
    def labels(self) -> dict[str, list[str]]:
        """For an export: the values of each of the list's filters that select this row."""
        key = self.found.key
        return {
            "status": [self.found.summary.status],
            "result": [str(key.eval), f"{key.eval}.{key.variant}"],
            "only": list_axis_values(self.found.variant),
            "case": [self.found.case_id],
            "cause": [cause for cause, _ in self.found.summary.failure_causes],
            "group": self.groups,
        }

    @property
    def search_text(self) -> str:
        """For an export: the text that a search looks at. It leaves out the trace, to keep the list small."""
        trial = self.result.trial
        reasons = [check.reason for check in trial.checks]
        reasons.extend(grade.reason for grade in self.result.grades)
        parts = [
            [self.found.case_id, self.found.eval, format_variant(self.found.variant)],
            self.found.case().fields,
            trial.output,
            [output.value for output in trial.outputs.values() if not output.hidden],
            [trial.reason, list_errors(self.result), reasons],
        ]
        return "\n".join("\n".join(iter_texts(part))[:_MAX_EXPORTED_SEARCH_CHARACTERS] for part in parts)


class _ResultOption(NamedTuple):
    """An option in the menu that filters by eval and variant."""

    value: str
    label: str
    is_offered: bool
    """False if another option selects the same trials. A link may still ask for this one."""


def build_trial_list_page(site: Site, query: Query, run_id: str) -> Page:
    run = site.get_run(run_id)
    summary = site.summary(run)
    selection = TrialSelection.from_query(query, run)
    page = get_page_number(query)
    if site.is_static:
        # An export lists all the trials that it includes, and trial_list.js filters and sorts them in the browser.
        trials = site.exported_trials[run.id]
        total = len(trials)
    else:
        trials, total = read_page(site, run, selection, offset=page * ROWS_PER_PAGE, limit=ROWS_PER_PAGE)

    groups = find_groups_by_trial(site, run) if site.is_static else {}
    rows = [
        _TrialRow(found, preview_case(found.case()), found.result(), groups.get(found.summary.id, []))
        for found in trials
    ]
    # Only the evals that the list can have give it columns.
    eval_index, _ = dict(iter_result_options(run)).get(selection.result, (None, None))
    results = summary.results if eval_index is None else site.variant_results(run, run.evals[eval_index].name)
    score_names = list(dict.fromkeys(name for result in results for name in result.scores))
    metric_names = list(dict.fromkeys(name for result in results for name in result.metrics))
    outputs = {}
    for row in rows:
        for name, output in row.result.trial.outputs.items():
            if not output.hidden:
                outputs[name] = output

    context = {
        "run": run,
        "rows": rows,
        "total": total,
        "query": selection._asdict(),
        "page": page,
        "has_next": page * ROWS_PER_PAGE + len(rows) < total,
        "unfinished_count": summary.count("cancelled"),
        "result_options": list(_iter_result_options(run)),
        "has_failures": any(result.causes for result in results),
        "has_model_calls": any(result.usage.calls for result in results),
        "score_columns": score_names[:_MAX_COLUMNS],
        "metric_columns": metric_names[:_MAX_COLUMNS],
        "output_columns": dict(islice(outputs.items(), _MAX_COLUMNS)),
        "omitted_columns": score_names[_MAX_COLUMNS:] + metric_names[_MAX_COLUMNS:] + list(outputs)[_MAX_COLUMNS:],
    }
    return Page("trials.html", f"Trials of run {run.id}", context)


def _iter_result_options(run: Run) -> Iterator[_ResultOption]:
    for value, (eval_index, variant_index) in iter_result_options(run):
        info = run.evals[eval_index]
        if variant_index is None:
            yield _ResultOption(value, info.name, is_offered=len(run.evals) > 1)
        else:
            variant = shorten_variant(info.variants[variant_index], info.variants, 60)
            yield _ResultOption(value, f"{info.name} {variant}", is_offered=len(info.variants) > 1)
