"""Finds gaps: evals, cases or variants that head ran and a stored base left out. Unlike new ones, they block a pass."""

from collections.abc import Collection, Mapping
from pathlib import PurePosixPath

from trialkit.records.cases import format_variant
from trialkit.records.runs import EvalInfo, Run, Selection
from trialkit.values.jsonable import canonical_json
from trialkit.values.text import pluralize

_ADVICE = "Run that at base too, leave it out of head's run, or give `run --base` a git ref."


def baseline_gaps(
    base: Run, head: Run, extra_cases: Mapping[str, int], known_new: Collection[str] = ()
) -> dict[str, str]:
    """Return why each of head's evals, by name, cannot be compared in full.

    `extra_cases` counts each eval's cases that only head ran. `known_new` names evals that base's commit lacks.
    """
    if base.imported or head.imported:
        return {}
    at_base = {info.name: info for info in base.evals}
    gaps = {}
    for info in head.evals:
        if info.name in at_base:
            gap = _describe_missing_part(base, head, at_base[info.name], info, extra_cases.get(info.name, 0))
        elif info.name not in known_new and _base_may_have_had_eval(base, head, info):
            gap = "this eval, and it is not known to be new"
        else:
            gap = ""
        if gap:
            gaps[info.name] = f"{info.name}: base never ran {gap}. {_ADVICE}"
    return gaps


def _base_may_have_had_eval(base: Run, head: Run, info: EvalInfo) -> bool:
    """Whether base's code may have had an eval that its run lacks."""
    if info.name in (base.unselected or ()):
        return True
    if any(PurePosixPath(file).name == PurePosixPath(info.file).name for file in base.load_errors):
        return True
    if not _base_searched_file(base.selection, head.selection, info.file):
        return True
    if base.unselected is not None:
        return False
    # The run does not say what it left out, so it shows an eval to be new only if it would have selected it.
    if _eval_filters(base.selection) not in (_eval_filters(Selection()), _eval_filters(head.selection)):
        return True
    # Base loaded the very same code, so the eval cannot be new.
    return info.file in base.sources and base.sources == head.sources


def _base_searched_file(base: Selection, head: Selection, file: str) -> bool:
    """Whether base looked for evals in a file in which head found one."""
    if not base.paths:
        return True
    if head.paths and set(head.paths) <= set(base.paths):
        return True
    return any(PurePosixPath(file).is_relative_to(path) for path in base.paths)


def _eval_filters(selection: Selection) -> tuple[object, ...]:
    return selection.keyword, selection.suite, selection.tag, selection.case, selection.failed, selection.part


def _case_filters(selection: Selection) -> tuple[object, ...]:
    filters = (selection.tag, selection.case, selection.failed, selection.input, selection.part)
    return *filters, selection.limit, selection.sample


def _describe_missing_part(base: Run, head: Run, at_base: EvalInfo, at_head: EvalInfo, extra_cases: int) -> str:
    """Describe the cases or variants of an eval that base's flags left out."""
    if extra_cases and _case_filters(base.selection) != _case_filters(Selection()):
        same_cases = at_base.cases_digest == at_head.cases_digest
        if same_cases or _case_filters(base.selection) != _case_filters(head.selection):
            return f"{pluralize(extra_cases, 'case')} that head ran, because it selected only some"

    # A flag of head's may add a variant on purpose, and two sole variants pair whatever their labels.
    base_chose_variants = base.selection.set or base.selection.matrix
    head_chose_variants = head.selection.set or head.selection.matrix
    if base_chose_variants and not head_chose_variants and len(at_head.variants) > 1:
        base_variants = {canonical_json(variant) for variant in at_base.variants}
        missing = [variant for variant in at_head.variants if canonical_json(variant) not in base_variants]
        if missing:
            return f"the variant {'; '.join(map(format_variant, missing))}, because a flag chose others"
    return ""
