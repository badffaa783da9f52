"""The team server's pages for git commits, and the baseline that it serves for each."""

import re

from trialkit.errors import UsageError
from trialkit.formats.portable_run import PortableRun
from trialkit.pages.query import Query, get_page_number
from trialkit.pages.site import RECENT_RUNS, Page, Site
from trialkit.records.runs import Run
from trialkit.regression.commit_baseline import CommitBaseline

_COMMITS_PER_PAGE = 50


def build_commit_list_page(site: Site, query: Query) -> Page:
    # Commit ids come from uploads. One that is not safe in a URL is left out.
    commits = [(id, runs) for id, runs in _group_runs_by_commit(site).items() if re.fullmatch(r"[\w.-]+", id)]
    page = get_page_number(query)
    start = page * _COMMITS_PER_PAGE
    end = start + _COMMITS_PER_PAGE
    context = {"commits": commits[start:end], "page": page, "has_next": len(commits) > end}
    return Page("server_commits.html", "Commits", context)


def build_commit_page(site: Site, commit_prefix: str) -> Page:
    """Build the page that lists a commit's runs and its baseline in each project."""
    commit, runs = _resolve_commit(site, commit_prefix)
    baselines = {}
    for project in sorted({run.project for run in runs}):
        baseline = CommitBaseline(site.store, runs, commit, project)
        if baseline.runs:
            baselines[project] = baseline.runs
    context = {"commit": commit, "runs": runs[:RECENT_RUNS], "count": len(runs), "baselines": baselines}
    return Page("server_commit.html", f"Commit {commit[:7]}", context)


def find_baseline(site: Site, commit_prefix: str, project: str) -> PortableRun:
    """Return a commit's baseline in a project, as one run. Raise `UsageError` if it has none."""
    commit, runs = _resolve_commit(site, commit_prefix)
    baseline = CommitBaseline(site.store, runs, commit, project)
    if not baseline.runs:
        scope = f'of the project "{project}"' if project else "outside any project"
        raise UsageError(f"commit {commit} has no finished run of a clean tree {scope}, so it has no baseline")
    return baseline.archive()


def _resolve_commit(site: Site, prefix: str) -> tuple[str, list[Run]]:
    """Return the full id of the commit that starts with `prefix`, and its runs, newest first."""
    runs_by_commit = _group_runs_by_commit(site)
    if prefix in runs_by_commit:
        return prefix, runs_by_commit[prefix]

    matches = [commit for commit in runs_by_commit if commit.startswith(prefix)]
    if not matches:
        raise UsageError(f'no run of commit "{prefix}" has been shared')
    if len(matches) > 1:
        raise UsageError(f'"{prefix}" could be several commits: give more of the id')
    return matches[0], runs_by_commit[matches[0]]


def _group_runs_by_commit(site: Site) -> dict[str, list[Run]]:
    runs_by_commit: dict[str, list[Run]] = {}
    for run in site.history():
        if run.git and run.git.commit:
            runs_by_commit.setdefault(run.git.commit, []).append(run)
    return runs_by_commit
