"""Builds the `EvalInfo` that a run stores for each eval, so that reading the run never has to load the eval."""

from contextlib import suppress
from pathlib import Path

from trialkit.analysis.staleness import dataset_digest
from trialkit.config.eval_loaders import find_alias
from trialkit.config.settings import parse_thresholds
from trialkit.evals.definition import Eval
from trialkit.evals.resolved import ResolvedEval
from trialkit.records.cases import Variant
from trialkit.records.runs import EvalInfo, ScorerInfo
from trialkit.runs.case_spool import CaseSpool
from trialkit.runs.collection import project_relative_path
from trialkit.runs.project import Project
from trialkit.values.jsonable import NotPlain, digest, to_jsonable, to_text


def describe_eval(
    project: Project, resolved: ResolvedEval, cases: CaseSpool, variants: list[Variant], cases_digest: str
) -> EvalInfo:
    """`cases` and `variants` are those that were selected. `cases_digest` covers all of the eval's cases."""
    eval = resolved.eval
    settings = project.settings
    root = project.config.root
    return EvalInfo(
        name=eval.name,
        dataset=cases.key,
        cases=len(cases),
        variants=variants,
        repeats=settings.for_eval("repeats", eval.repeats),
        file=describe_eval_file(eval, root),
        digest=eval.call.digest,
        cases_digest=cases_digest,
        case_files=_digest_case_files(eval, root),
        values=_digest_labelled_values(resolved),
        doc=eval.call.doc,
        tags=eval.tags,
        suite=eval.suite,
        timeout=resolved.timeout,
        cluster=eval.cluster,
        holdout=eval.holdout,
        version=eval.version,
        slice=eval.slice,
        fail_under=parse_thresholds(settings.for_eval("fail_under", eval.fail_under)),
        scorers=_describe_scorers(resolved),
        aggregates=list(eval.aggregates),
        grading=[variant for variant in resolved.grading_variants if variant],
        sandbox=str(resolved.sandbox or eval.sandbox_name),
        conditions=eval.conditions | _digest_sandbox_files(resolved),
    )


def describe_eval_file(eval: Eval, root: Path) -> str:
    """Return the value of `EvalInfo.file`."""
    if eval.file is None:
        return ""
    return find_alias(eval.file) or project_relative_path(eval.file, root)


def _describe_scorers(resolved: ResolvedEval) -> list[ScorerInfo]:
    infos = []
    for scorer in resolved.eval.scorers:
        scorer_digest = resolved.scorer_digests[scorer.name]
        infos.append(ScorerInfo(scorer.name, scorer_digest, scorer.required, scorer.pass_at, scorer.call.doc))
    for manual in resolved.eval.manual_scores:  # These have no code, and so no digest.
        infos.append(
            ScorerInfo(manual.name, "", manual.required, manual.pass_at, manual.doc, manual.kind, scale=manual.scale)
        )
    return infos


def _digest_case_files(eval: Eval, root: Path) -> dict[str, str]:
    dataset = eval.cases.path(eval.folder)
    if dataset is None:
        return {}
    return {project_relative_path(dataset.resolve(), root): dataset_digest(dataset)}


def _digest_sandbox_files(resolved: ResolvedEval) -> dict[str, str]:
    if not resolved.sandbox:
        return {}
    from trialkit.sandbox.initial_files import fixed_file_digests

    return fixed_file_digests(resolved.sandbox, resolved.eval.folder)


def _digest_labelled_values(resolved: ResolvedEval) -> dict[str, str]:
    """A variant stores only labels. These digests show when the value behind one, such as a prompt, was edited."""
    digests = {}
    for axis in (*resolved.matrix.axes.values(), *resolved.grading.axes.values()):
        if not axis.labelled:
            continue
        for label, value in axis.entries.values():
            with suppress(NotPlain):  # Objects and functions have no digest.
                digests[f"{axis.name}={to_text(label)}"] = digest(to_jsonable(value, strict=True))
    return digests
