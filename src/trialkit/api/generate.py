"""`trialkit generate`: have a model draft cases for an eval, and write them to a new file."""

from pathlib import Path
from random import Random
from typing import Any, NamedTuple

from trialkit.analysis.holdout import development_cases
from trialkit.datasets.read import read_cases
from trialkit.datasets.records import EmptyDataset, ignore_warning
from trialkit.errors import UsageError
from trialkit.evals.definition import Eval
from trialkit.evals.parameters import format_path
from trialkit.evals.resolved import ResolvedEval
from trialkit.generation.assignments import Dimensions, plan_assignments
from trialkit.generation.case_shape import find_case_fields
from trialkit.generation.drafting import MAX_ATTEMPTS, Drafter, choose_drafted_fields
from trialkit.generation.output_file import choose_output, write_new_file
from trialkit.generation.passages import Documents, read_documents
from trialkit.generation.prompts import Subject, propose_dimensions
from trialkit.project.config import find_config
from trialkit.records.cases import Case
from trialkit.records.runs import Selection
from trialkit.records.usage import Spend
from trialkit.runs.collection import collect
from trialkit.runs.model_session import ProgressCallback, open_model_session
from trialkit.runs.project import collect_secrets, open_project
from trialkit.values.record import Record

MAX_CASES = 1000
_EXAMPLES_SHOWN = 5


class GenerationRequest(NamedTuple):
    """The arguments of `trialkit generate`."""

    eval: str
    case_count: int
    model: str
    description: str
    docs: Path | None
    dimensions: Dimensions
    output: Path | None
    project: str
    config: str | None
    flags: dict[str, Any]
    """The settings that were given as flags."""


class Generated(Record, omit_defaults=False):
    """What `generate --json` prints."""

    eval: str
    file: str | None
    """None if no case was drafted, in which case no file is written."""
    is_dataset: bool
    """Whether the file is the one that the eval reads."""
    requested: int
    count: int
    duplicates: int
    """The number of drafts that were dropped as near-duplicates."""
    invalid: int
    """The number of replies that were dropped because they were not a case that the eval takes."""
    dimensions: Dimensions
    cases: list[dict[str, Any]]
    model: str
    spend: Spend
    warnings: list[str]


def generate_cases(request: GenerationRequest, progress: ProgressCallback) -> Generated:
    """Draft the cases. If the model gives fewer than were asked for, those are written, with a warning."""
    with open_project(find_config(request.config), request.project, request.flags) as project:
        eval = collect(project, []).named(request.eval)
        resolved = ResolvedEval(eval, project.settings, Selection())
        output = choose_output(eval, request.output)
        dataset = eval.cases.path(eval.folder)
        documents = Documents([], [])
        if request.docs:
            documents = read_documents(request.docs, excluded=dataset if eval.holdout else None)

        existing = _read_development_cases(eval)
        fields = find_case_fields(resolved, existing)
        subject = Subject(
            description="\n\n".join(filter(None, [request.description.strip(), eval.call.doc])),
            fields=choose_drafted_fields(fields, has_documents=bool(request.docs)),
            examples=Random(0).sample(existing, min(len(existing), _EXAMPLES_SHOWN)),
        )
        if not (subject.description or existing or request.docs):
            raise UsageError(
                f'{eval.call} has no docstring and no cases to follow. Say what the app does with --description "...", '
                "or give it documents with --docs FOLDER."
            )

        with open_model_session(project, request.model) as session:
            drafter = Drafter(session, resolved, subject, fields, existing)
            dimensions = request.dimensions
            if not dimensions:
                progress("Choosing dimensions", 0, 1)
                dimensions = propose_dimensions(session, subject, documents.passages)
            try:
                drafter.draft(plan_assignments(request.case_count, dimensions, documents.passages), progress)
            except KeyboardInterrupt:
                drafter.stopped = "it was interrupted"

        records = [case.fields for case in drafter.drafts]
        file = write_new_file(output, records) if records else None
        generated = Generated(
            eval=eval.name,
            file=format_path(file) if file else None,
            is_dataset=file is not None and dataset is not None and file.resolve() == dataset.resolve(),
            requested=request.case_count,
            count=len(records),
            duplicates=drafter.duplicate_count,
            invalid=drafter.problems.total(),
            dimensions=dimensions,
            cases=records,
            model=request.model,
            spend=session.spend,
            warnings=[*documents.warnings, *_explain_shortfall(drafter, request.case_count)],
        )
        return collect_secrets(project).masked(generated)


def _read_development_cases(eval: Eval) -> list[Case]:
    """Return the cases that may be shown to a model. A dataset that is missing or empty has none."""
    path = eval.cases.path(eval.folder)
    if path and not path.exists():
        return []
    try:
        cases = read_cases(eval.cases, eval.folder, ignore_warning)
        return [case for case in development_cases(cases, eval) if case.fields]
    except EmptyDataset:
        return []


def _explain_shortfall(drafter: Drafter, requested: int) -> list[str]:
    if len(drafter.drafts) == requested:
        return []
    shortfall = f"only {len(drafter.drafts):,} of {requested:,} cases were drafted"
    if drafter.stopped:
        return [f"{shortfall}: {drafter.stopped}"]
    if drafter.problems.total() > drafter.duplicate_count:
        problem, _ = drafter.problems.most_common(1)[0]
        return [f"{shortfall}, in {MAX_ATTEMPTS} attempts at each: {problem}"]
    return [f"{shortfall}: the model kept repeating itself. Add a --dimension, or more detail to --description."]
