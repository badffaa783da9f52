"""Where each benchmark's files come from, as `sources.toml` pins them."""

import hashlib
from pathlib import Path

import msgspec

from trialkit.errors import UsageError, quote_names
from trialkit.values.record import Record


class Source(Record):
    """A benchmark's files at one commit of a GitHub repository."""

    repository: str
    commit: str
    sha256: dict[str, str]
    """The digest of each file, by its path under `folder`."""
    folder: str = ""

    def locate(self, file: str) -> str:
        """Return the path of a file's URL."""
        parts = [self.repository, self.commit, self.folder, file]
        return "/".join(part for part in parts if part)

    def is_published_content(self, file: str, content: bytes) -> bool:
        return hashlib.sha256(content).hexdigest() == self.sha256[file]


def find_source(benchmark: str) -> Source:
    text = Path(__file__).with_name("sources.toml").read_bytes()
    sources = msgspec.toml.decode(text, type=dict[str, Source])
    if benchmark not in sources:
        raise UsageError(f'there is no data for a benchmark "{benchmark}"; there is for {quote_names(sources)}')
    return sources[benchmark]
