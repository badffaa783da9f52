"""An exception, as it is kept."""

from trialkit.core.errors import OWN_SOURCES, Source
from trialkit.core.record import Record


class Failure(Record):
    source: Source
    type: str
    message: str
    where: str = ""
    """The last line of the user's code on the way, as `file:line`."""
    traceback: str = ""

    @property
    def outside(self) -> bool:
        return self.source not in OWN_SOURCES

    def __str__(self) -> str:
        return ": ".join(filter(None, [self.source if self.source != "system" else "", self.type, self.message]))
