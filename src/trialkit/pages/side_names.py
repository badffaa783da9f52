"""Names the two sides of a comparison by what tells them apart."""

from typing import NamedTuple

from trialkit.records.cases import Variant, format_variant
from trialkit.records.runs import Run
from trialkit.values.short_names import shorten_names

_MAX_NAME_WIDTH = 40


class SideNames(NamedTuple):
    """What a page calls base and head."""

    base: str
    head: str


UNNAMED_SIDES = SideNames("base", "head")


def name_sides(base_run: Run | None, head_run: Run, base_variant: Variant, head_variant: Variant) -> SideNames:
    """Name the sides by the axes on which their variants differ or, if there are none, by their runs.

    `base_run` is None if the base of a `--base` run is not in the store.
    """
    names = _name_by_differing_values(base_variant, head_variant) or _name_runs(base_run, head_run)
    short_names = shorten_names(names, _MAX_NAME_WIDTH)
    return SideNames(short_names[names.base], short_names[names.head])


def _name_by_differing_values(base: Variant, head: Variant) -> SideNames | None:
    """Return None unless each side has a value that the other lacks."""
    base_values = {key: value for key, value in base.items() if key not in head or head[key] != value}
    head_values = {key: value for key, value in head.items() if key not in base or base[key] != value}
    if not base_values or not head_values:
        return None
    return SideNames(format_variant(base_values), format_variant(head_values))


def _name_runs(base: Run | None, head: Run) -> SideNames:
    if head.base and (base is None or base.id == head.base.run):
        has_other_branch = head.git and head.git.branch not in (None, head.base.ref)
        head_name = _describe_checkout(head) if has_other_branch else f"run {head.id}"
        return SideNames(head.base.ref, head_name)
    if base is None or base.id == head.id:
        return UNNAMED_SIDES

    by_labels = _name_by_differing_values(base.labels, head.labels)
    if by_labels:
        return by_labels
    for names in (
        SideNames(base.project, head.project),
        SideNames(_describe_checkout(base), _describe_checkout(head)),
    ):
        if all(names) and names.base != names.head:
            return names
    return SideNames(f"run {base.id}", f"run {head.id}")


def _describe_checkout(run: Run) -> str:
    """Return text such as "main 3f9a12c", or "" if the run was not in a repository."""
    if run.git is None:
        return ""
    parts = [run.git.branch, (run.git.commit or "")[:7], "with edits" if run.git.dirty else ""]
    return " ".join(part for part in parts if part)
