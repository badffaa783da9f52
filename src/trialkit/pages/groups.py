"""The groups of trials that a run's overview links to: its kinds of failure, and those that `analyze` has saved."""

from collections import defaultdict

from trialkit.analysis.failure_kinds import iter_classified_reasons
from trialkit.analysis.saved_analyses import load_analyses
from trialkit.pages.memo import memoize
from trialkit.pages.site import Site
from trialkit.records.failure_groups import Analysis, Group
from trialkit.records.run_summaries import describe_kind
from trialkit.records.runs import Run


def name_saved_group(analysis: Analysis, group: Group) -> str:
    """Return the value of the trial list's `group` parameter that selects a saved group."""
    return f"{analysis.score or 'model-labelled'}: {group.name}"


def find_group_members(site: Site, run: Run) -> dict[str, list[str]]:
    """Return the ids of each group's trials, by the value of the `group` parameter that selects it."""
    members = dict(memoize(site.store, "kinds", lambda: _find_members_of_kinds(site, run), [run]))
    for analysis in load_analyses(site.store, run.id):
        for group in analysis.groups:
            members[name_saved_group(analysis, group)] = group.trials
    return members


def find_groups_by_trial(site: Site, run: Run) -> dict[str, list[str]]:
    """Return the groups that each trial is in, by its id."""
    groups = defaultdict(list)
    for name, trial_ids in find_group_members(site, run).items():
        for trial_id in trial_ids:
            groups[trial_id].append(name)
    return groups


def _find_members_of_kinds(site: Site, run: Run) -> dict[str, list[str]]:
    """A summary has only the counts. Finding the kinds again gives the same ones, this time with their trials."""
    members = defaultdict(list)
    for eval_index, info in enumerate(run.evals):
        results = site.variant_results(run, info.name)
        for reason in iter_classified_reasons(site.store, run, eval_index, results):
            if reason.kind:
                members[describe_kind(reason.cause, reason.kind)].append(reason.trial_id)
    return members
