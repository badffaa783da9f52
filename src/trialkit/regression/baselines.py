"""The base's side of a comparison: which of its trials to have, and where each comes from."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from trialkit.analysis.baseline_gaps import baseline_gaps
from trialkit.errors import quote_names
from trialkit.project.git import git, repository_root, resolve_commit
from trialkit.records.cases import Variant
from trialkit.records.comparisons import UnpairedVariant
from trialkit.records.runs import EvalInfo, GitState, Run, Selection
from trialkit.records.trials import GradedTrial, Job, trial_id
from trialkit.regression.base_discovery import Survey
from trialkit.regression.rewritten_cases import rewritten_cases
from trialkit.regression.stored_baselines import Reusable
from trialkit.regression.worktree import BaselineUnavailable
from trialkit.runner.executor import WorkerSetup
from trialkit.runs.case_spool import CaseSpool
from trialkit.runs.planning import EvalPlan, read_eval_cases, select_cases
from trialkit.runs.project import Project
from trialkit.runs.session import recorded_settings
from trialkit.store.database import Store
from trialkit.values.jsonable import canonical_json


@dataclass
class Baseline:
    """Its plans have head's `resolved`, whose scorers and aggregates judge both sides."""

    plans: list[EvalPlan] = field(default_factory=list)
    git: GitState | None = None
    settings: dict[str, Any] = field(default_factory=dict)
    stored: Callable[[Job], GradedTrial | None] = lambda _: None
    """An earlier trial that will do for a job."""
    setup: WorkerSetup | None = None
    """For workers that run base's functions, where there is code to run."""
    alone: list[str] = field(default_factory=list)
    own_grades: set[str] = field(default_factory=set)
    """The evals whose trials at base keep the grades of base's scorers."""
    leak: Callable[[], str] = lambda: ""
    lost: dict[str, list[str]] = field(default_factory=dict)
    unrun: list[UnpairedVariant] = field(default_factory=list)
    unscored: dict[str, list[str]] = field(default_factory=dict)
    files: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    """Why the comparison cannot give a verdict."""
    gaps: dict[str, str] = field(default_factory=dict)
    """Why an eval, by name, cannot be compared in full."""
    unknown_coverage: list[str] = field(default_factory=list)
    """Why some of base's evals or cases are not known, so that `lost` may lack them."""
    changed_scorers: set[str] = field(default_factory=set)
    """The evals in which head's scorers grade base's trials, and are known to differ from base's own."""
    live_scorers: list[str] = field(default_factory=list)
    """The evals whose scorers at base cannot grade a stored trial."""
    rewritten: dict[str, set[str]] = field(default_factory=dict)
    """For each eval in which head rewrote at least half the cases, the ids of those cases."""

    def add(self, head: EvalPlan, info: EvalInfo, cases: CaseSpool, regrade: bool = True) -> None:
        """Plan base's side of an eval. A scorer that needs live state can grade only what ran in its own process."""
        name, live = info.name, head.resolved.find_live_state_use()
        changed = _changed_scorers(info, head.info)
        if live or not regrade:
            self.own_grades.add(name)
        else:
            if changed or info.grading != head.info.grading:
                self.changed_scorers.add(name)
            kept = {scorer.name for scorer in head.info.scorers}
            if gone := [scorer.name for scorer in info.scorers if scorer.name not in kept]:
                self.unscored[name] = gone
            info = replace(info, scorers=head.info.scorers, grading=head.info.grading)
        if changed and regrade and live:
            self.problems.append(
                f"{name}: head changed the scorer {quote_names(changed)}, and cannot grade base's trials, since "
                f'{live[0].name} inspects "{live[1]}" as the function left it. '
                "Each side was graded by its own. Merge the change to the scorer by itself."
            )
        elif changed and regrade:
            self.notes.append(
                f"{name}: head changed the scorer {quote_names(changed)}. Head's scorers graded both sides."
            )
        shared: dict[str, Any] = {"cluster": head.info.cluster, "aggregates": head.info.aggregates, "fail_under": {}}
        variants = _paired(info, head.info)
        kept = set(map(canonical_json, variants))
        self.unrun += [
            UnpairedVariant("base", name, each) for each in info.variants if canonical_json(each) not in kept
        ]
        info = replace(info, dataset=cases.key, cases=len(cases), variants=variants, **shared)
        self.plans.append(EvalPlan(head.resolved, info, cases))


def from_commit(
    project: Project, store: Store, head: Run, plans: Sequence[EvalPlan], commit: str, found: Survey
) -> Baseline:
    """Base's functions, on head's cases."""
    settings = recorded_settings(project._replace(settings=found.setup.settings)) if found.setup else {}
    made = Baseline(
        git=GitState(commit), settings=settings, setup=found.setup, alone=found.alone, warnings=found.warnings
    )
    for alias in found.setup.settings.models.values() if found.setup else ():
        if found.setup and (key := found.setup.env.get(alias.key_env or "")):
            store.secrets.add(key)
    for plan in plans:
        if info := found.evals.get(plan.info.name):
            made.add(plan, replace(info, repeats=plan.info.repeats), plan.cases)
    made.unknown_coverage = found.warnings
    made.live_scorers = found.live_scorers
    made.lost = _lost(found.cases, plans, head.selection)
    for plan in made.plans:
        name = plan.info.name
        if rewritten := rewritten_cases(found.case_digests[name], plan.cases, name in made.lost):
            made.rewritten[name] = rewritten
    made.stored = Reusable(project, store, commit, settings, [each.info for each in made.plans], made.own_grades).find
    return made


def from_run(
    source: Store, run: Run, store: Store, head: Run, plans: Sequence[EvalPlan], whole: bool, root: Path
) -> Baseline:
    """A run's stored trials. `whole` says that head ran all its evals, so that those it lacks are lost."""
    if run.stopped_early:
        raise BaselineUnavailable(
            f"run {run.id} stopped early, on cases that overstate a difference, so it is no baseline"
        )

    def stored(job: Job) -> GradedTrial | None:
        result = source.trials.get(trial_id(run.id, job.eval, job.case.id, job.variant, job.repeat))
        for attachment in result.trial.attachments.values() if result else ():
            if content := source.blobs.get(attachment.blob):
                store.blobs.put(content)
        return result

    made, heads = Baseline(git=run.git, settings=run.settings, stored=stored), {each.info.name: each for each in plans}
    owned = {info.name: [case.id for case in source.cases.iter_cases(info.dataset)] for info in run.evals if whole}
    extra_cases = {}
    for info in run.evals:
        if plan := heads.get(info.name):
            cases = {case.id: case for case in source.cases.iter_cases(info.dataset)}
            owned[info.name] = [
                case.id for case in select_cases(cases.values(), plan.resolved.eval, _unlimited(head.selection))
            ]
            # A table of results has no function, and no outputs to grade.
            stale = info.digest and (_changed_scorers(info, plan.info) or info.grading != plan.info.grading)
            common = CaseSpool(cases[case.id] for case in plan.cases if case.id in cases)
            made.add(plan, info, common, bool(stale))
            extra_cases[info.name] = plan.info.cases - len(common)
    made.gaps = baseline_gaps(run, head, extra_cases, _added_since(run, head, root))
    made.lost = _lost(owned, plans, head.selection)
    if head.selection.set or head.selection.matrix:  # The flag chose head's variants, and not the stored run's.
        made.unrun = []
    made.notes.append(
        f"Base is the stored run {run.id}. It has no code to run, so no case was run again to confirm it."
    )
    return made


def _added_since(base: Run, head: Run, root: Path) -> list[str]:
    """The names of head's evals that git shows to be new: base's commit has neither their file nor their name."""
    if base.git is None or base.git.dirty or not base.git.commit:
        return []
    commit = resolve_commit(repository_root(root.resolve()), base.git.commit)
    if commit is None:
        return []
    ran = {info.name for info in base.evals}
    added = []
    for info in head.evals:
        if info.name in ran or not info.file:
            continue
        had_file = git(root, "cat-file", "-e", f"{commit}:./{info.file}") is not None
        had_name = git(root, "grep", "-qwF", "-e", info.name, commit, "--", "*.py") is not None
        if not had_file and not had_name:
            added.append(info.name)
    return added


def _changed_scorers(base: EvalInfo, head: EvalInfo) -> list[str]:
    before, after = ({(scorer.name, scorer.digest) for scorer in info.scorers} for info in (base, head))
    return sorted({name for name, _ in before ^ after})


def _paired(base: EvalInfo, head: EvalInfo) -> list[Variant]:
    """Base's variants that head's pair with. If none does they all stay, so that none is paired by being left alone."""
    wanted = set(map(canonical_json, head.variants))
    return [variant for variant in base.variants if canonical_json(variant) in wanted] or base.variants


def _unlimited(selection: Selection) -> Selection:
    return replace(selection, limit=None, sample=None)


def _lost(owned: dict[str, list[str]], plans: Sequence[EvalPlan], selection: Selection) -> dict[str, list[str]]:
    """Those of base's own cases that head lacks, which is not the same as that it left them out of this run."""
    if selection.failed:
        return {}
    kept, whole = dict[str, set[str]](), _unlimited(selection)
    for resolved, info, cases in plans:
        every = (
            cases
            if whole == selection
            else select_cases(read_eval_cases(resolved.eval, lambda _: None), resolved.eval, whole)
        )
        kept[info.name] = {case.id for case in every}
    lost = {name: [id for id in ids if id not in kept.get(name, ())] for name, ids in owned.items()}
    return {name: ids for name, ids in lost.items() if ids}
