"""The pages that list the evals, datasets and judges of recent runs, and the evals that have not run."""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from trialkit.analysis.agreement import Agreement
from trialkit.analysis.run_verdict import decide_run_status
from trialkit.errors import UsageError
from trialkit.pages.agreement import measure_agreement
from trialkit.pages.query import Query, get_page_number, page_range
from trialkit.pages.site import RECENT_RUNS, Page, Site
from trialkit.pages.trace_facts import JudgeFacts, WorkspaceFiles, read_judge_facts, read_workspace_files
from trialkit.project.declared_evals import DeclaredEval
from trialkit.records.run_summaries import VariantSummary
from trialkit.records.runs import EvalInfo, Run, ScorerInfo
from trialkit.views.status import display_status

_MAX_FIELD_COLUMNS = 8
_MAX_WORKSPACE_COLUMNS = 8


class _EvalInRun(NamedTuple):
    """An eval as one run recorded it, with the summary of each of its variants."""

    run: Run
    eval_index: int
    info: EvalInfo
    results: list[VariantSummary]


class _DatasetUse(NamedTuple):
    """One eval's use of a dataset in one run."""

    run: Run
    info: EvalInfo


class _ScorerRow(NamedTuple):
    """A scorer, with how often it raised an error and how often it agreed with manual grades."""

    scorer: ScorerInfo
    errors: int
    agreed: int
    graded: int


class _ScorerGroup(NamedTuple):
    """The scorers of one eval."""

    run: Run
    info: EvalInfo
    model_calls: int
    scorers: list[_ScorerRow]
    judges: dict[str, JudgeFacts]
    """By the name of the scorer."""


def build_evals_page(site: Site, query: Query) -> Page:
    context = {
        "evals": [(latest, _decide_eval_status(site, latest)) for latest in _latest_evals(site)],
        "unrun_evals": list_unrun_evals(site),
        "covers_all_runs": len(site.recent_runs) < RECENT_RUNS,
    }
    return Page("evals.html", "Evals", context)


def _decide_eval_status(site: Site, latest: _EvalInRun) -> str:
    """Return the verdict on one eval's own results. A `--base` run has only one verdict, which its evals share."""
    run = latest.run
    if run.base or run.state in ("running", "interrupted"):
        return site.status(run)
    summary = site.summary(run)
    status, _ = decide_run_status(replace(run, load_errors={}), latest.results, ())

    # A reason that the results do not explain, such as an aggregate's error, may be about this eval.
    _, explained_reasons = decide_run_status(run, summary.results, ())
    if status == "passed" and set(summary.reasons) - set(explained_reasons):
        status = "incomplete"
    return display_status(replace(summary, status=status, results=latest.results))


def list_unrun_evals(site: Site) -> list[DeclaredEval]:
    """Return the evals in the project's files that no recent run has. One with no name is matched by its file."""
    try:
        declared = site.list_declared_evals()
    except UsageError:
        return []  # The config is invalid. Stored runs must stay readable, and starting a run reports the error.
    run_names = {(run.project, info.name) for run, info in site.recent_evals()}
    run_files = {(run.project, info.file) for run, info in site.recent_evals()}

    def has_run(eval: DeclaredEval) -> bool:
        if eval.name:
            return (eval.project, eval.name) in run_names
        return (eval.project, eval.file) in run_files

    return [eval for eval in declared if not has_run(eval)]


def _latest_evals(site: Site) -> Iterator[_EvalInRun]:
    """Yield each eval once, from the newest run that included it."""
    seen = set()
    for run in site.recent_runs:
        for eval_index, info in enumerate(run.evals):
            key = (run.project, info.name)
            if key not in seen:
                seen.add(key)
                yield _EvalInRun(run, eval_index, info, site.variant_results(run, info.name))


def build_datasets_page(site: Site, query: Query) -> Page:
    return Page("datasets.html", "Datasets", {"datasets": _group_uses_by_dataset(site)})


def build_dataset_page(site: Site, query: Query, dataset_key: str) -> Page:
    uses = _group_uses_by_dataset(site).get(dataset_key) or _find_older_use(site, dataset_key)
    run, info = uses[0]

    page = get_page_number(query)
    positions = page_range(page, info.cases)
    cases = [site.store.cases.get_at(dataset_key, position) for position in positions]
    all_fields = dict.fromkeys(name for case in cases for name in case.fields)
    fields = [name for name in all_fields if name != "id"]
    context = {
        "workspaces": _read_workspaces(site, uses, positions),
        "run": run,
        "info": info,
        "eval_index": run.evals.index(info),
        "cases": cases,
        "fields": fields[:_MAX_FIELD_COLUMNS],
        "page": page,
        "has_next": positions.stop < info.cases,
    }
    return Page("dataset.html", f"Cases of {info.name}", context)


def _find_older_use(site: Site, dataset_key: str) -> list[_DatasetUse]:
    for run in site.history():
        uses = [_DatasetUse(run, info) for info in run.evals if info.dataset == dataset_key]
        if uses:
            return uses
    raise UsageError("no run used this dataset")


def _read_workspaces(site: Site, uses: list[_DatasetUse], positions: range) -> dict[str, list[WorkspaceFiles | None]]:
    """Return each case's workspace files, by eval. Evals that share their cases may give them different files."""
    latest_uses: dict[str, _DatasetUse] = {}
    for use in uses:
        if use.info.sandbox:
            latest_uses.setdefault(use.info.name, use)
    workspaces = {}
    for run, info in list(latest_uses.values())[:_MAX_WORKSPACE_COLUMNS]:
        files = [read_workspace_files(site, run, run.evals.index(info), position) for position in positions]
        if any(files):
            workspaces[info.name] = files
    return workspaces


def _group_uses_by_dataset(site: Site) -> dict[str, list[_DatasetUse]]:
    """Return the recent uses of each dataset, newest first."""
    uses: dict[str, list[_DatasetUse]] = {}
    for run, info in site.recent_evals():
        uses.setdefault(info.dataset, []).append(_DatasetUse(run, info))
    return uses


def build_judges_page(site: Site, query: Query) -> Page:
    groups = []
    for latest in _latest_evals(site):
        override_agreements = [
            row.agreement
            for row in measure_agreement(site, latest.run)
            if row.manual_score is None and row.agreement.eval == latest.info.name
        ]
        scorers = [_summarize_scorer(scorer, latest.results, override_agreements) for scorer in latest.info.scorers]
        if scorers:
            model_calls = sum(result.judges.usage.calls for result in latest.results)
            judges = read_judge_facts(site, latest.run, latest.eval_index) if model_calls else {}
            groups.append(_ScorerGroup(latest.run, latest.info, model_calls, scorers, judges))
    return Page("judges.html", "Judges", {"groups": groups})


def _summarize_scorer(scorer: ScorerInfo, results: list[VariantSummary], agreements: list[Agreement]) -> _ScorerRow:
    errors = 0
    for result in results:
        for measure, score in result.scores.items():
            if _scorer_name(measure) == scorer.name:
                errors += score.errors
    own_agreements = [agreement for agreement in agreements if _scorer_name(agreement.measure) == scorer.name]
    agreed = sum(agreement.agreed for agreement in own_agreements)
    graded = sum(agreement.n for agreement in own_agreements)
    return _ScorerRow(scorer, errors, agreed, graded)


def _scorer_name(measure: str) -> str:
    """Remove the grading matrix's cell from a measure's name, so that `correct[judge=a]` becomes `correct`."""
    name, _, _ = measure.partition("[")
    return name
