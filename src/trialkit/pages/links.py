"""How pages link to other pages and to attachments."""

from typing import NamedTuple, Protocol
from urllib.parse import urlencode

from trialkit.pages.query import Query
from trialkit.records.outputs import Attachment


class Links(Protocol):
    """Builds URLs. Each method returns None if the target is not available, as in an export that leaves it out."""

    def page_url(self, path: str, query: Query) -> str | None: ...

    def attachment_url(self, trial_id: str, name: str, attachment: Attachment) -> str | None: ...


class ServerLinks(NamedTuple):
    """Links for pages that an HTTP server serves, where every target is available."""

    base_path: str = ""
    """The path that the pages are served under, with no trailing slash."""

    def page_url(self, path: str, query: Query) -> str:
        url = self.base_path + path
        if query:
            url += f"?{urlencode(query)}"
        return url

    def attachment_url(self, trial_id: str, name: str, attachment: Attachment) -> str:
        return self.page_url(f"/trials/{trial_id}/file", {"name": name})
