"""The team server's folder, which has a store for each repository, and the pages that only it has."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from trialkit.core.errors import UsageError
from trialkit.core.runs import Run
from trialkit.pages.site import RECENT, Page, Query, ServedLinks, Site, whole_number
from trialkit.sharing.terms import REPOSITORY
from trialkit.store.database import Store
from trialkit.workflows.reusing import is_baseline

_OWN_PATHS = re.compile(r"/(repos|sign-in|sign-out)(/.*)?")


class _Links(ServedLinks):
    """The server's own pages are above a repository's."""

    def page(self, path: str, query: Query) -> str:
        own = _OWN_PATHS.fullmatch(path)
        return ServedLinks(self.base.rpartition("/repos/")[0] if own else self.base).page(path, query)


class _FrontLinks(NamedTuple):
    """Outside any repository, where a store's pages lead nowhere."""

    base: str

    def page(self, path: str, query: Query) -> str | None:
        there = _OWN_PATHS.fullmatch(path) or path in ("/app.css", "/app.js", "/changes")
        return ServedLinks(self.base).page(path, query) if there else None

    def file(self, *_: object, **__: object) -> None:
        return None


class Repositories(NamedTuple):
    folder: Path
    base: str
    only: str | None

    def allows(self, name: str) -> bool:
        return bool(re.fullmatch(REPOSITORY, name)) and self.only in (None, name)

    def has(self, name: str) -> bool:
        return self.allows(name) and (self.folder / name / "trialkit.db").is_file()

    @contextmanager
    def site(self, name: str) -> Iterator[Site]:
        with Store(self.folder / name) as store:
            site = Site(store, _Links(f"{self.base}/repos/{name}"))
            site.name, site.sections = name, [("/commits", "Commits"), ("/repos", "Repositories")]
            yield site

    @contextmanager
    def front(self) -> Iterator[Site]:
        with Store(self.folder / ".none") as empty:
            yield Site(empty, _FrontLinks(self.base))

    def listing(self) -> Page:
        rows = []
        for name in sorted(each.name for each in self.folder.iterdir() if self.has(each.name)):
            with self.site(name) as site:
                last = next(site.history(), None)
                rows.append((name, last, last and site.status(last)))
        return Page("server_repositories.html", "Repositories", {"rows": rows})


def commits(site: Site, query: Query) -> Page:
    by_commit: dict[str, list[Run]] = {}
    for run in site.history():
        if run.git and re.fullmatch(r"[\w.-]+", run.git.commit or ""):
            by_commit.setdefault(run.git.commit or "", []).append(run)
    page = whole_number(query, "page") or 0
    rows = list(by_commit.items())[page * RECENT :]
    return Page("server_commits.html", "Commits", {"rows": rows[:RECENT], "page": page, "more": len(rows) > RECENT})


def commit(site: Site, start: str) -> Page:
    id, runs = _runs_at(site, start)
    baselines = [run for name in sorted({run.project for run in runs}) if (run := _baseline(runs, id, name))]
    context = {"commit": id, "runs": runs[:RECENT], "count": len(runs), "baselines": baselines}
    return Page("server_commit.html", f"Commit {id[:7]}", context)


def baseline(site: Site, start: str, project: str) -> Run:
    id, runs = _runs_at(site, start)
    if not (run := _baseline(runs, id, project)):
        of = f'of the project "{project}"' if project else "outside any project"
        raise UsageError(f"commit {id} has no finished run of a clean tree {of}, so it has no baseline")
    return run


def _baseline(runs: list[Run], commit: str, project: str) -> Run | None:
    """By its cases first: were a later run of a few to take the place of a whole one, the rest would go unchecked."""
    fit = [run for run in runs if is_baseline(run, commit) and run.project == project]
    unbiased = [run for run in fit if not (run.selection.failed or run.selection.input)]
    usual = [run for run in unbiased if not (run.selection.set or run.selection.matrix)] or unbiased
    return max(usual, key=lambda run: sum(info.cases * len(info.variants) for info in run.evals), default=None)


def _runs_at(site: Site, start: str) -> tuple[str, list[Run]]:
    """The commit whose id starts so, and its runs, newest first."""
    found = [(id, run) for run in site.history() if run.git and (id := run.git.commit) and id.startswith(start)]
    if not (ids := {id for id, _ in found}):
        raise UsageError(f'no run of commit "{start}" has been shared')
    if len(ids) > 1 and start not in ids:
        raise UsageError(f'"{start}" could be several commits: give more of the id')
    whole = min(ids, key=len)
    return whole, [run for id, run in found if id == whole]
