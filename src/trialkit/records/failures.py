"""An exception, as it is kept."""

from trialkit.errors import APP_ERROR_SOURCES, ErrorSource
from trialkit.values.record import Record


class Failure(Record):
    source: ErrorSource
    type: str
    message: str
    where: str = ""
    """The last line of the user's code on the way, as `file:line`."""
    traceback: str = ""

    @property
    def is_external(self) -> bool:
        return self.source not in APP_ERROR_SOURCES

    def __str__(self) -> str:
        return ": ".join(filter(None, [self.source if self.source != "system" else "", self.type, self.message]))
