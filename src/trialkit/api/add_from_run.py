"""`trialkit add EVAL --from RUN`: append the cases of a run's trials to an eval's dataset file."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from trialkit.analysis.queries import FoundTrial, TrialFilter, find_trials
from trialkit.api.add import find_dataset_file, merge_fields
from trialkit.api.run_result import check_filter_names
from trialkit.api.stored import open_run
from trialkit.datasets.append import append_cases, read_existing_cases
from trialkit.datasets.files import guess_format
from trialkit.errors import UsageError
from trialkit.evals.binding import BindingChecker
from trialkit.evals.field_mapping import FieldMapper, list_case_parameters
from trialkit.evals.resolved import ResolvedEval
from trialkit.project.config import find_config
from trialkit.records.cases import Case, find_field, parameter_name
from trialkit.records.runs import Selection
from trialkit.records.trace_fields import INPUT_FIELD, TRACE_ID_FIELD
from trialkit.runs.collection import collect
from trialkit.runs.project import open_project
from trialkit.values.jsonable import digest, to_text

Fields = dict[str, Any]

_MISSING_FIELD_ADVICE = (
    "Give it a field of the run with --map NAME=FIELD, the trial's output with --output-as NAME, "
    "or a value with --field NAME=TEXT. No case was added."
)


class CasesFromRun(NamedTuple):
    """Which trials to take cases from, and how to fill the eval's fields."""

    run: str
    trial_filter: TrialFilter
    limit: int | None
    field_map: dict[str, str]
    """The name of a field of the run, for each of the eval's parameters that the user named."""
    changes: Fields
    """Values that every new case gets."""
    output_as: str | None


@dataclass
class AddedCases:
    """What was added, and what was not."""

    path: Path
    count: int = 0
    duplicates: int = 0
    without_input: int = 0
    field_map: dict[str, str] = field(default_factory=dict)
    left_out: set[str] = field(default_factory=set)
    """The names of the fields that the eval does not take."""
    lacks_trace_id_column: bool = False


def add_cases_from_run(eval_name: str, request: CasesFromRun, config: str | None, project_name: str) -> AddedCases:
    """Append a case for each matching trial whose input the dataset lacks. All are validated before any is written."""
    if request.limit is not None and request.limit < 1:
        raise UsageError(f"--limit is the most cases to add, so it must be at least 1, not {request.limit}")
    with open_run(request.run, config) as (store, run), open_project(find_config(config), project_name) as project:
        check_filter_names(request.trial_filter, run)
        eval = collect(project, []).named(eval_name)
        collector = _CaseCollector(ResolvedEval(eval, project.settings, Selection()), request)
        for trial in find_trials(store, run, request.trial_filter):
            collector.add(trial)
            if len(collector.records) == request.limit:
                break

        report = collector.report
        if not (collector.records or report.duplicates or report.without_input):
            raise UsageError(f"no trial of run {run.id} matches, so there is no case to add")
        if collector.records:
            report.count = len(append_cases(eval.cases, eval.folder, collector.records))
        return report


class _CaseCollector:
    """Makes a record for the eval's dataset of each trial that is not a duplicate."""

    def __init__(self, resolved: ResolvedEval, request: CasesFromRun) -> None:
        eval = resolved.eval
        self.records: list[Fields] = []
        self.report = AddedCases(find_dataset_file(eval))
        self._request = request
        self._checker = BindingChecker(resolved)
        self._set_by_user = [*request.changes, *filter(None, [request.output_as])]
        self._mapper = FieldMapper(resolved, request.field_map, self._set_by_user)
        self.report.field_map = self._mapper.used_map

        existing = read_existing_cases(eval.cases, eval.folder)
        columns = list(dict.fromkeys(name for parsed in existing for name in parsed.case.fields))
        self._ids = {parsed.case.id for parsed in existing}
        self._id_field = eval.cases.id or next((name for name in columns if name.lower() == "id"), None)
        if self._id_field:
            self._id_field = eval.cases.rename.get(self._id_field, self._id_field)
        # A new column would change every case that a table already has.
        is_table = guess_format(self.report.path) in ("csv", "tsv")
        self._can_keep_trace_id = not (is_table and columns) or find_field(TRACE_ID_FIELD, columns) is not None

        calls = [*resolved.running_functions, *resolved.scoring_functions, *eval.aggregates.values()]
        self._taken_names = {*list_case_parameters(resolved, calls), *request.field_map, *self._set_by_user}
        if eval.cluster:
            self._taken_names.add(eval.cluster)
        self._input_names = list(list_case_parameters(resolved, resolved.running_functions))
        if any("case" in call.parameters for call in calls):  # It may read any field that its cases have.
            self._taken_names.update(columns or [INPUT_FIELD])
        if any("case" in call.parameters for call in resolved.running_functions) or not self._input_names:
            self._input_names = sorted(self._taken_names - {self._id_field, TRACE_ID_FIELD})
        self._known_inputs = {self._digest_input(parsed.case) for parsed in existing}

    def add(self, trial: FoundTrial) -> None:
        stored_fields = trial.case().fields
        fields = self._mapper.apply(stored_fields)
        record = {name: value for name, value in fields.items() if self._is_taken(name)}
        if not record and TRACE_ID_FIELD in fields and INPUT_FIELD not in fields:
            self.report.without_input += 1
            return
        record = merge_fields(record, self._read_output(trial) | self._request.changes)
        self._check(record, trial)

        input_digest = self._digest_input(Case("", "", record))
        if input_digest in self._known_inputs:
            self.report.duplicates += 1
            return
        self._known_inputs.add(input_digest)
        kept_names = {*record, *self._mapper.used_map.values(), TRACE_ID_FIELD, self._id_field}
        self.report.left_out.update(stored_fields.keys() - kept_names)
        self.records.append(self._add_ids(record, trial.case_id, fields.get(TRACE_ID_FIELD)))

    def _is_taken(self, name: str) -> bool:
        return name in self._taken_names or parameter_name(name) in self._taken_names

    def _read_output(self, trial: FoundTrial) -> Fields:
        name = self._request.output_as
        if not name:
            return {}
        stored = trial.result().trial
        if stored.ended != "returned":
            raise UsageError(
                f'trial {stored.id} has no output to keep as "{name}". Leave such trials out with --status.'
            )
        return {name: stored.output}

    def _check(self, record: Fields, trial: FoundTrial) -> None:
        self._mapper.check_given_map_was_used()
        try:
            self._checker.check(Case(id="", digest="", fields=record))
        except UsageError as error:
            available = ", ".join(trial.case().fields)
            raise UsageError(
                f"{error}\nThe run's case {trial.case_id} has: {available}. {_MISSING_FIELD_ADVICE}"
            ) from None

    def _digest_input(self, case: Case) -> str:
        """Two cases are duplicates if the eval's function gets the same values, apart from spacing."""
        texts = []
        for name in self._input_names:
            value = case.get(name)
            # A table holds every value as text, and a missing one as empty text.
            text = "" if value is None else to_text(value)
            texts.append(" ".join(text.split()))
        return digest(texts)

    def _add_ids(self, record: Fields, case_id: str, trace_id: str | None) -> Fields:
        """Add the trace's id, and an id for the case if the dataset's cases have ids."""
        if self._id_field and self._id_field not in self._set_by_user:
            if case_id in self._ids:
                case_id = digest(record)
            self._ids.add(case_id)
            record = {self._id_field: case_id} | record | {self._id_field: case_id}
        if trace_id is None:
            return record
        if self._can_keep_trace_id:
            return record | {TRACE_ID_FIELD: trace_id}
        self.report.lacks_trace_id_column = not self._id_field
        return record
