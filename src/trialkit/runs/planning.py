"""Plans a run: selects evals, variants and cases, and validates all of them before the first trial starts."""

import heapq
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from hashlib import blake2b
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from trialkit.analysis.holdout import is_held_out
from trialkit.analysis.slices import NO_VALUE_LABEL, group_positions
from trialkit.config.filter_expressions import parse_filter
from trialkit.datasets.read import read_cases
from trialkit.datasets.source import cases as case_source
from trialkit.errors import NothingToRun, SelectionError, UsageError, did_you_mean, quote_names
from trialkit.evals.binding import BindingChecker
from trialkit.evals.definition import Eval
from trialkit.evals.parameters import UserFunction
from trialkit.evals.resolved import ResolvedEval
from trialkit.evals.tracebacks import build_failure
from trialkit.records.cases import Case
from trialkit.records.runs import EvalInfo, Selection
from trialkit.runs.case_spool import CaseSpool
from trialkit.runs.collection import check_unique_names
from trialkit.runs.eval_info import describe_eval as describe_eval
from trialkit.runs.failed_cases import FailedCases
from trialkit.runs.project import Project, collect_secrets
from trialkit.runs.unmatched_names import unmatched_keywords, unmatched_tags, unused_axes
from trialkit.tracing.clock import parse_clock
from trialkit.values.jsonable import digest

Warn = Callable[[str], None]


class EvalPlan(NamedTuple):
    """One eval's part of a run."""

    resolved: ResolvedEval
    info: EvalInfo
    """What the run stores about the eval, including the selected variants."""
    cases: CaseSpool
    """The selected cases."""


def plan_evals(
    project: Project,
    evals: Sequence[Eval],
    selection: Selection,
    warn: Warn,
    failed_by_eval: Mapping[str, FailedCases] | None = None,
) -> list[EvalPlan]:
    """Return a plan for each eval that has trials to run. `failed_by_eval` limits the run, as `--failed` does."""
    if not project.config.projects:  # Among several projects, each may have only some of the suites.
        _check_suites_exist(evals, selection.suite)
    chosen = [eval for eval in evals if is_eval_selected(eval, selection)]
    if failed_by_eval is not None:
        chosen = [eval for eval in chosen if eval.name in failed_by_eval]
    if not chosen:
        raise _nothing_matches_error(evals, selection)
    check_unique_names(chosen)
    resolved_evals = [ResolvedEval(eval, project.settings, selection) for eval in chosen]
    _check_set_options(resolved_evals, selection)

    planner = _Planner(project, selection, warn)
    plans = []
    for resolved in resolved_evals:
        failed = failed_by_eval[resolved.eval.name] if failed_by_eval else None
        plan = planner.plan_eval(resolved, failed)
        if plan.info.trials:
            plans.append(plan)
    if planner.case_ids_not_found:
        ids = quote_names(sorted(planner.case_ids_not_found))
        raise NothingToRun(f"there is no case {ids}. `trialkit trials` shows the cases' ids.")
    if not plans:
        raise _nothing_matches_error(evals, selection)

    known_tags = planner.case_tags | {tag for eval in evals for tag in eval.tags}
    warnings = [*unmatched_tags(selection.tag, known_tags), *unmatched_keywords(selection.keyword, evals)]
    if selection.matrix:
        matrix = project.settings.matrices[selection.matrix]
        warnings += unused_axes(f"--matrix {selection.matrix}", matrix, resolved_evals)
    for case_id in _find_unplanned_cases(selection.case, plans):
        warnings.append(f"--case {case_id} is not run, because another flag leaves it out.")
    for warning in warnings:
        warn(warning)
    return plans


def check_cell_count(evals: Sequence[EvalInfo], limit: int) -> None:
    """Refuse a selection whose matrices together have too many cells. An eval with one variant is not counted."""
    sizes = [max(len(info.variants), len(info.grading)) for info in evals]
    matrix_sizes = [size for size in sizes if size > 1]
    total = sum(matrix_sizes)
    if total > limit:
        raise SelectionError(
            f"the {len(matrix_sizes):,} selected evals with a matrix have {total:,} variants in all, which is over "
            f"{limit:,}. Narrow them with -k or --set AXIS=VALUE or, to run them all, pass --max-cells {total}."
        )


def is_eval_selected(eval: Eval, selection: Selection) -> bool:
    """Whether `--suite` and `-k` both select this eval."""
    if selection.suite and eval.suite not in selection.suite:
        return False
    return _matches_keyword(eval, selection.keyword)


def _check_suites_exist(evals: Sequence[Eval], requested: list[str]) -> None:
    suites = list(dict.fromkeys(eval.suite for eval in evals if eval.suite))
    for name in requested:
        if name in suites:
            continue
        if not suites:
            raise NothingToRun(f'there is no suite "{name}". Put an eval in it with @tk.eval(suite="{name}").')
        raise NothingToRun(f'there is no suite "{name}"; there are {quote_names(suites)}.{did_you_mean(name, suites)}')


def _matches_keyword(eval: Eval, keyword: str | None) -> bool:
    if not keyword:
        return True
    names = f"{eval.name}\n{eval.suite}".lower()
    evaluate = parse_filter(keyword, "-k")
    return evaluate(lambda word: word.lower() in names)


def read_eval_cases(eval: Eval, warn: Warn) -> Iterator[Case]:
    """Yield all of an eval's cases. Any error is raised as a UsageError that says where the cases come from."""
    try:
        yield from read_cases(eval.cases, eval.folder, warn)
    except UsageError as error:
        if eval.cases.path(eval.folder) is not None:
            raise error from None  # The message already names the dataset.
        raise UsageError(f"{eval.call}: {error}") from None
    except (Exception, SystemExit) as error:
        traceback = build_failure(error, "system").traceback.rstrip()
        raise UsageError(f"{eval.call}: its cases raised\n{traceback}") from error


def select_cases(cases: Iterable[Case], eval: Eval, selection: Selection) -> Iterable[Case]:
    """Apply `--part`, `--case`, `--tag`, `--sample` and `--limit`, in that order."""
    if selection.part:
        wants_held_out = selection.part == "held-out"
        cases = (case for case in cases if is_held_out(case, eval) == wants_held_out)
    if selection.case:
        ids = set(selection.case)
        cases = (case for case in cases if case.id in ids)
    if selection.tag:
        cases = _filter_by_tags(cases, eval, selection.tag)
    if selection.sample:
        cases = _sample(cases, selection.sample, selection.seed)
    return islice(cases, selection.limit)


class _Planner:
    """Plans evals one by one, and notes what their cases hold so that a misspelt `--case` or `--tag` is reported."""

    def __init__(self, project: Project, selection: Selection, warn: Warn) -> None:
        self._project = project
        self._selection = selection
        self._warn = warn
        self.case_ids_not_found = set(selection.case)
        self.case_tags: set[str] = set()

    def plan_eval(self, resolved: ResolvedEval, failed: FailedCases | None) -> EvalPlan:
        eval = resolved.eval
        dataset_hasher = blake2b(digest_size=8)  # Covers every case, whether or not it is selected.
        all_cases = self._read_all_cases(eval, dataset_hasher)
        candidates = all_cases
        variants = resolved.variants
        if failed is not None:
            secrets = collect_secrets(self._project)
            candidates = failed.filter_cases(all_cases, secrets)
            variants = failed.filter_variants(variants, secrets)

        self._check_variant_count(eval, max(len(variants), len(resolved.grading_variants)))
        if eval.clock is not None and not isinstance(eval.clock, UserFunction):
            parse_clock(eval.clock)  # Raises for a date that cannot be parsed.

        checker = BindingChecker(resolved)
        cases = CaseSpool(checker.check(case) for case in select_cases(candidates, eval, self._selection))
        for _ in all_cases:  # `--limit` leaves the rest unread, but a bad row there must still be found.
            pass
        _check_slices(eval, cases, self._warn)
        info = describe_eval(self._project, resolved, cases, variants, dataset_hasher.hexdigest())
        return EvalPlan(resolved, info, cases)

    def _read_all_cases(self, eval: Eval, hasher: blake2b) -> Iterator[Case]:
        selection = self._selection
        cases = _parse_input_option(selection.input) if selection.input else read_eval_cases(eval, self._warn)
        for case in cases:
            hasher.update(f"{case.id}\0{case.digest}".encode())
            self.case_ids_not_found.discard(case.id)
            if selection.tag:
                self.case_tags.update(case.tags)
            yield case

    def _check_variant_count(self, eval: Eval, count: int) -> None:
        limit = self._project.settings.max_cells
        if count > limit:
            raise SelectionError(
                f"{eval.call} has {count:,} variants, which is over {limit:,}. "
                f"Narrow it with --set AXIS=VALUE or, to run them all, pass --max-cells {count}."
            )


def _check_slices(eval: Eval, cases: CaseSpool, warn: Warn) -> None:
    """Refuse a field with too many values now, and not when the run is summarised. Warn of one that no case has."""
    if not eval.slice:
        return
    option = f'{eval.call} has slice="{eval.slice}"'
    if list(group_positions(cases, eval.slice, option)) == [NO_VALUE_LABEL]:
        warn(f"{option}, but no selected case has a value in that field.")


def _check_set_options(evals: Sequence[ResolvedEval], selection: Selection) -> None:
    axes: set[str] = set()
    for resolved in evals:
        axes.update(resolved.matrix.axes, resolved.grading.axes)
    for name in selection.set:
        if name not in axes:
            raise SelectionError(f"--set {name}: no eval has such an axis or parameter.{did_you_mean(name, axes)}")


def _nothing_matches_error(evals: Sequence[Eval], selection: Selection) -> NothingToRun:
    filters = [("-k", selection.keyword), ("--tag", selection.tag), ("--failed", selection.failed)]
    filters += [("--suite", name) for name in selection.suite]
    filters.append(("--part", selection.part))
    flags = " ".join(f"{flag} {value!r}" for flag, value in filters if value)
    return NothingToRun(f"nothing matches {flags}; the evals are {quote_names(eval.name for eval in evals)}")


def _find_unplanned_cases(case_ids: list[str], plans: list[EvalPlan]) -> list[str]:
    if not case_ids:
        return []
    planned_ids = {case.id for plan in plans for case in plan.cases}
    return [case_id for case_id in case_ids if case_id not in planned_ids]


def _parse_input_option(text: str) -> Iterator[Case]:
    """Return the one case that `--input` gives in place of the eval's own."""
    try:
        fields = msgspec.json.decode(text, type=dict[str, Any])
    except (msgspec.DecodeError, UnicodeError) as error:
        raise SelectionError(f'--input takes a JSON object, as in {{"question": "..."}}: {error}') from None
    return read_cases(case_source([fields]), Path(), lambda _: None)


def _filter_by_tags(cases: Iterable[Case], eval: Eval, expression: str) -> Iterator[Case]:
    evaluate = parse_filter(expression, "--tag")

    def is_selected(case: Case) -> bool:
        return evaluate(lambda tag: tag in eval.tags or tag in case.tags)

    return filter(is_selected, cases)


def _sample(cases: Iterable[Case], size: int, seed: object) -> list[Case]:
    """Draw cases by a hash of their ids, so that adding a row does not reshuffle the sample. They keep their order."""

    def hash_of(numbered_case: tuple[int, Case]) -> str:
        _, case = numbered_case
        return digest([seed, case.id])

    drawn = dict(heapq.nsmallest(size, enumerate(cases), key=hash_of))
    return [drawn[position] for position in sorted(drawn)]
