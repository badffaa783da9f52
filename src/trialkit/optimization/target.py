"""Finds the text that a search is to improve, and checks beforehand that a gain could be proven."""

from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from trialkit.analysis.running_means import get_cluster
from trialkit.errors import UsageError, did_you_mean, quote_names
from trialkit.evals.definition import Eval
from trialkit.evals.resolved import ResolvedEval
from trialkit.optimization.request import SearchRequest
from trialkit.records.cases import Case
from trialkit.records.runs import Selection
from trialkit.runs.collection import collect, digest_sources
from trialkit.runs.planning import EvalPlan, plan_evals, read_eval_cases, select_cases
from trialkit.runs.project import Project
from trialkit.runs.session import recorded_settings
from trialkit.values.jsonable import canonical_json, digest, to_jsonable, to_text
from trialkit.values.text import pluralize, truncate

MIN_HELD_OUT_UNITS = 6
"""With fewer cases or clusters, the paired test's p-value cannot be under 0.05, even if every one is fixed."""


class Target(NamedTuple):
    """The eval and the axis that a search works on."""

    eval: Eval
    axis: str
    original: str
    """The axis's text, which the search starts from."""
    selection: Selection
    """Selects the variant that has the original text."""
    development_cases: list[Case]
    """The only cases that the search may run, or show to a model."""
    fingerprint: str
    """A digest of everything that the search's results depend on."""


def load_target(project: Project, request: SearchRequest) -> Target:
    """Load and validate what a request names. Raises UsageError."""
    eval = _find_eval(project, request.eval)
    if not eval.holdout:
        raise UsageError(f"{eval.call} has no held-out cases to prove a gain on. Add holdout=0.3 to its @tk.eval.")
    options = request.options
    selection = Selection(set=options.set, seed=options.seed)
    [plan] = plan_evals(project, [eval], selection, warn=lambda _: None)
    _check_axis(plan.resolved, request.axis)
    _check_one_variant(plan)
    _check_enough_held_out(eval)
    original = _read_original_text(plan.resolved, request.axis)

    development = replace(selection, part="development", sample=options.sample)
    cases = list(select_cases(plan.cases, eval, development))
    if not cases:
        raise UsageError(f"{eval.call} has no development cases. Add cases, or lower its holdout={eval.holdout:g}.")
    sources = digest_sources(project.config.root, [eval])
    aliases = {
        name: (alias.get("model"), alias.get("options"))
        for name, alias in recorded_settings(project).get("models", {}).items()
    }
    fingerprint = digest(to_jsonable([original, plan.info, sources, aliases]))
    return Target(eval, request.axis, original, selection, cases, fingerprint)


def _find_eval(project: Project, reference: str) -> Eval:
    file, _, _ = reference.partition("::")
    if not Path(file).is_file():
        return collect(project, []).named(reference)
    evals = collect(project, [reference]).evals
    if len(evals) > 1:
        names = quote_names(eval.name for eval in evals)
        raise UsageError(f"{file} has the evals {names}. Name one, as in {file}::{evals[0].name}")
    return evals[0]


def _check_axis(resolved: ResolvedEval, axis: str) -> None:
    """The axis must reach the app. Tuning a text that only scorers read would raise the score and fix nothing."""
    eval = resolved.eval
    candidates = []
    for call in resolved.running_functions:
        for name, parameter in call.parameters.items():
            if name in resolved.matrix.axes or isinstance(parameter.default, str):
                candidates.append(name)
    if axis in candidates:
        return
    if axis in resolved.matrix.axes or axis in resolved.grading.axes:
        raise UsageError(f'{eval.call} does not take "{axis}", so another text for it would not change the app.')
    hint = did_you_mean(axis, candidates) or f' Add a parameter "{axis}", and matrix={{"{axis}": [TEXT]}}.'
    raise UsageError(f'{eval.call} has no axis "{axis}"; it has {quote_names(dict.fromkeys(candidates))}.{hint}')


def _check_one_variant(plan: EvalPlan) -> None:
    variants = plan.info.variants
    for name, label in variants[0].items():
        if any(canonical_json(variant[name]) != canonical_json(label) for variant in variants):
            raise UsageError(
                f"{plan.resolved.eval.call} has {len(variants):,} variants. Choose the one to start from, "
                f"as in --set {name}={truncate(to_text(label), 40)}"
            )


def _check_enough_held_out(eval: Eval) -> None:
    held_out = select_cases(read_eval_cases(eval, lambda _: None), eval, Selection(part="held-out"))
    count = len({get_cluster(case, eval.cluster) for case in held_out})
    if count < MIN_HELD_OUT_UNITS:
        units = pluralize(count, "cluster" if eval.cluster else "case")
        raise UsageError(
            f"{eval.call} holds out {units}, and no gain can be significant on fewer than {MIN_HELD_OUT_UNITS}. "
            f"Add cases, or raise its holdout={eval.holdout:g}."
        )


def _read_original_text(resolved: ResolvedEval, axis: str) -> str:
    """Return the value of the axis or, if there is no such axis, the default of the parameter with its name."""
    if axis in resolved.matrix.axes:
        value = resolved.matrix.value(axis, resolved.variants[0][axis])
    else:
        defaults = [call.parameters[axis].default for call in resolved.running_functions if axis in call.parameters]
        value = next(default for default in defaults if isinstance(default, str))
    if not isinstance(value, str):
        raise UsageError(
            f'{resolved.eval.call}: the axis "{axis}" is {truncate(repr(value), 60)}, and only text can be optimized.'
        )
    return value
