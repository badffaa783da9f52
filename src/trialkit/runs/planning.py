"""Works out what a run will do, and finds what is wrong with it before any trial starts."""

import heapq
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from hashlib import blake2b
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from trialkit.analysis.staleness import dataset_digest
from trialkit.config.filter_expressions import parse_filter
from trialkit.config.settings import parse_thresholds
from trialkit.datasets.read import read_cases
from trialkit.datasets.source import cases as case_source
from trialkit.errors import NothingToRun, UsageError, did_you_mean, quote_names
from trialkit.evals.binding import BindingChecker
from trialkit.evals.definition import Eval
from trialkit.evals.parameters import UserFunction
from trialkit.evals.resolved import ResolvedEval
from trialkit.evals.tracebacks import failure_of
from trialkit.records.cases import Case, Variant
from trialkit.records.runs import EvalInfo, ScorerInfo, Selection
from trialkit.runs.case_spool import CaseSpool
from trialkit.runs.collection import project_relative_path, refuse_namesakes
from trialkit.runs.failed_cases import FailedCases
from trialkit.runs.project import Project, secrets_of
from trialkit.runs.unmatched_names import unmatched_keywords, unmatched_tags, unused_axes
from trialkit.tracing.clock import moment
from trialkit.values.jsonable import NotPlain, canonical_json, digest, to_jsonable, to_text


class EvalPlan(NamedTuple):
    resolved: ResolvedEval
    info: EvalInfo
    cases: CaseSpool


def plan_evals(
    project: Project,
    evals: Sequence[Eval],
    selection: Selection,
    warn: Callable[[str], None],
    only: dict[str, FailedCases] | None = None,
) -> list[EvalPlan]:
    chosen = [
        each for each in evals if matches_keyword(each, selection.keyword) and (only is None or each.name in only)
    ]
    refuse_namesakes(chosen)
    resolved = [ResolvedEval(each, project.settings, selection) for each in chosen]
    axes = {axis for each in resolved for axis in (*each.matrix.axes, *each.grading.axes)}
    if resolved and (unknown := next((name for name in selection.set if name not in axes), None)):
        raise UsageError(f"--set {unknown}: no eval has such an axis or parameter.{did_you_mean(unknown, axes)}")
    unseen = set(selection.case)
    tags = {tag for each in evals for tag in each.tags}
    planned = [
        _plan(project, each, selection, warn, unseen, tags, (only or {}).get(each.eval.name)) for each in resolved
    ]
    if unseen and planned:
        raise NothingToRun(f"there is no case {quote_names(sorted(unseen))}. `trialkit trials` shows the cases' ids.")
    if not (planned := [each for each in planned if each.info.trials]):
        filters = {"-k": selection.keyword, "--tag": selection.tag, "--failed": selection.failed}
        used = " ".join(f"{flag} {value!r}" for flag, value in filters.items() if value)
        raise NothingToRun(f"nothing matches {used}; the evals are {quote_names(each.name for each in evals)}")

    warnings = [*unmatched_tags(selection.tag, tags), *unmatched_keywords(selection.keyword, evals)]
    if selection.matrix:
        warnings += unused_axes(f"--matrix {selection.matrix}", project.settings.matrices[selection.matrix], resolved)
    for id in _left_out(selection.case, planned):
        warnings.append(f"--case {id} is not run, because another flag leaves it out.")
    for warning in warnings:
        warn(warning)
    return planned


def _left_out(ids: list[str], planned: list[EvalPlan]) -> list[str]:
    if not ids:
        return []
    selected_ids = {case.id for each in planned for case in each.cases}
    return [id for id in ids if id not in selected_ids]


def matches_keyword(eval: Eval, keyword: str | None) -> bool:
    names = f"{eval.name}\n{eval.suite}".lower()
    return not keyword or parse_filter(keyword, "-k")(lambda word: word.lower() in names)


def _plan(
    project: Project,
    resolved: ResolvedEval,
    selection: Selection,
    warn: Callable[[str], None],
    unseen: set[str],
    tags: set[str],
    only: FailedCases | None,
) -> EvalPlan:
    """Each case that is read is taken out of `unseen`, and adds its tags to `tags`."""
    eval, most = resolved.eval, project.settings.max_cells
    secrets = secrets_of(project) if only else None
    picked = {canonical_json(variant) for variant in only.variants} if only else set()
    variants = [each for each in resolved.variants if not secrets or canonical_json(secrets.masked(each)) in picked]
    if (cells := max(len(variants), len(resolved.grading_variants))) > most:
        raise UsageError(
            f"{eval.call} has {cells:,} variants, which is over {most:,}. "
            f"Narrow it with --set AXIS=VALUE or, to run them all, pass --max-cells {cells}."
        )
    if eval.clock is not None and not isinstance(eval.clock, UserFunction):
        moment(eval.clock)
    checker, everything = BindingChecker(resolved), blake2b(digest_size=8)

    def seen() -> Iterator[Case]:
        for case in _typed_in(selection.input) if selection.input else read_eval_cases(eval, warn):
            everything.update(f"{case.id}\0{case.digest}".encode())
            unseen.discard(case.id)
            if selection.tag:
                tags.update(case.tags)
            if not (only and secrets) or secrets.mask(case.id) in only.cases:  # As the store has it.
                yield case

    source = seen()
    cases = CaseSpool(map(checker.check, select_cases(source, eval, selection)))
    for _ in source:  # A limit leaves the rest unread, and a fault there must still be found.
        pass
    return EvalPlan(resolved, describe_eval(project, resolved, cases, variants, everything.hexdigest()), cases)


def _typed_in(text: str) -> Iterator[Case]:
    try:
        fields = msgspec.json.decode(text, type=dict[str, Any])
    except (msgspec.DecodeError, UnicodeError) as error:
        raise UsageError(f'--input takes a JSON object, as in {{"question": "..."}}: {error}') from None
    return read_cases(case_source([fields]), Path(), lambda _: None)


def read_eval_cases(eval: Eval, warn: Callable[[str], None]) -> Iterator[Case]:
    try:
        yield from read_cases(eval.cases, eval.folder, warn)
    except UsageError as error:
        has_file = eval.cases.path(eval.folder) is not None
        raise (error if has_file else UsageError(f"{eval.call}: {error}")) from None
    except (Exception, SystemExit) as error:
        raise UsageError(f"{eval.call}: its cases raised\n{failure_of(error, 'system').traceback.rstrip()}") from error


def select_cases(cases: Iterable[Case], eval: Eval, selection: Selection) -> Iterable[Case]:
    if ids := set(selection.case):
        cases = (case for case in cases if case.id in ids)
    if selection.tag:
        holds = parse_filter(selection.tag, "--tag")
        cases = (case for case in cases if holds({*eval.tags, *case.tags}.__contains__))
    if selection.sample:
        # By a hash of the id, so that adding a row does not reshuffle the sample.
        drawn = heapq.nsmallest(selection.sample, enumerate(cases), lambda each: digest([selection.seed, each[1].id]))
        cases = (case for _, case in sorted(drawn, key=lambda each: each[0]))
    return islice(cases, selection.limit)


def describe_eval(
    project: Project, resolved: ResolvedEval, cases: CaseSpool, variants: list[Variant], cases_digest: str
) -> EvalInfo:
    eval, settings = resolved.eval, project.settings
    scorers = [
        ScorerInfo(s.name, resolved.scorer_digests[s.name], s.required, s.pass_at, s.call.doc) for s in eval.scorers
    ]
    scorers += [ScorerInfo(m.name, "", m.required, m.pass_at, m.doc, m.kind) for m in eval.manual_scores]
    dataset = eval.cases.path(eval.folder)
    return EvalInfo(
        name=eval.name,
        dataset=cases.key,
        cases=len(cases),
        variants=variants,
        repeats=settings.over("repeats", eval.repeats),
        file=project_relative_path(eval.file, project.config.root) if eval.file else "",
        digest=eval.call.digest,
        cases_digest=cases_digest,
        case_files={project_relative_path(dataset.resolve(), project.config.root): dataset_digest(dataset)}
        if dataset
        else {},
        values=_value_digests(resolved),
        doc=eval.call.doc,
        tags=eval.tags,
        suite=eval.suite,
        timeout=resolved.timeout,
        cluster=eval.cluster,
        fail_under=parse_thresholds(settings.over("fail_under", eval.fail_under)),
        scorers=scorers,
        aggregates=list(eval.aggregates),
        grading=[variant for variant in resolved.grading_variants if variant],
        sandbox=str(resolved.sandbox or eval.sandbox_name),
        conditions=eval.conditions | _of_sandbox(resolved),
    )


def _of_sandbox(resolved: ResolvedEval) -> dict[str, str]:
    if not resolved.sandbox:
        return {}
    from trialkit.sandbox.initial_files import fixed_file_digests

    return fixed_file_digests(resolved.sandbox, resolved.eval.folder)


def _value_digests(resolved: ResolvedEval) -> dict[str, str]:
    digests = {}
    for axis in (*resolved.matrix.axes.values(), *resolved.grading.axes.values()):
        for label, value in axis.entries.values() if axis.labelled else ():
            with suppress(NotPlain):
                digests[f"{axis.name}={to_text(label)}"] = digest(to_jsonable(value, strict=True))
    return digests
