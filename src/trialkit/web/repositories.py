"""The team server's data folder, which holds one store for each repository."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from trialkit.pages.links import ServerLinks
from trialkit.pages.query import Query
from trialkit.pages.site import Page, Site
from trialkit.records.outputs import Attachment
from trialkit.records.runs import Run
from trialkit.sharing.protocol import REPOSITORY_NAME_PATTERN
from trialkit.store.database import Store

# These paths belong to the server as a whole, not to one repository.
_SERVER_PATHS = re.compile(r"/(repos|sign-in|sign-out|reviewer)(/.*)?")
_SUPPORT_PATHS = ("/app.css", "/app.js", "/changes")


class _RepositoryLinks(ServerLinks):
    """Links on a repository's pages. Links to the server's own pages lead out of `/repos/NAME`."""

    def page_url(self, path: str, query: Query) -> str:
        base_path = self.base_path
        if _SERVER_PATHS.fullmatch(path):
            base_path, _, _ = base_path.rpartition("/repos/")
        return ServerLinks(base_path).page_url(path, query)


class _TopLevelLinks(NamedTuple):
    """Links on pages outside any repository. There is no store there, so a store's pages have no URL."""

    base_path: str

    def page_url(self, path: str, query: Query) -> str | None:
        if _SERVER_PATHS.fullmatch(path) or path in _SUPPORT_PATHS:
            return ServerLinks(self.base_path).page_url(path, query)
        return None

    def attachment_url(self, trial_id: str, name: str, attachment: Attachment) -> None:
        return None


class _RepositoryRow(NamedTuple):
    """A row in the list of repositories."""

    name: str
    last_run: Run | None
    status: str | None


class Repositories(NamedTuple):
    """The repositories that a team server holds."""

    folder: Path
    base_path: str
    restricted_to: str | None
    """The only repository that the server accepts, if `--repo` was given."""

    def is_allowed(self, name: str) -> bool:
        if not re.fullmatch(REPOSITORY_NAME_PATTERN, name):
            return False
        return self.restricted_to is None or name == self.restricted_to

    def exists(self, name: str) -> bool:
        return self.is_allowed(name) and (self.folder / name / "trialkit.db").is_file()

    def list_names(self) -> list[str]:
        return sorted(path.name for path in self.folder.iterdir() if self.exists(path.name))

    @contextmanager
    def open_site(self, name: str, reviewer: str | None = None) -> Iterator[Site]:
        with Store(self.folder / name) as store:
            site = Site(store, _RepositoryLinks(f"{self.base_path}/repos/{name}"))
            site.name = name
            site.reviewer = reviewer
            site.extra_sections = [("/commits", "Commits"), ("/repos", "Repositories")]
            yield site

    @contextmanager
    def open_top_level_site(self) -> Iterator[Site]:
        """Open a site with an empty store, for the pages that are outside any repository."""
        with Store(self.folder / ".none") as empty_store:
            yield Site(empty_store, _TopLevelLinks(self.base_path))

    def build_list_page(self) -> Page:
        rows = []
        for name in self.list_names():
            with self.open_site(name) as site:
                last_run = next(site.history(), None)
                status = site.status(last_run) if last_run else None
                rows.append(_RepositoryRow(name, last_run, status))
        return Page("server_repositories.html", "Repositories", {"rows": rows})
