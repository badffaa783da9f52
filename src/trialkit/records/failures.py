"""The stored form of an exception."""

from trialkit.errors import APP_ERROR_SOURCES, ErrorSource, OutsideError
from trialkit.values.record import Record


class Failure(Record):
    """An exception that was raised while a trial was run or scored."""

    source: ErrorSource
    """Which part failed. "system" is the app under test."""
    type: str
    """The name of the exception's class."""
    message: str
    where: str = ""
    """The innermost line of the user's code in the traceback, as `file:line`."""
    traceback: str = ""

    @property
    def is_external(self) -> bool:
        """Whether the cause lies outside the app under test, as a provider's outage does."""
        return self.source not in APP_ERROR_SOURCES

    @property
    def shown_type(self) -> str:
        """The class name to show. trialkit's general class for external errors tells a user nothing, so it has none."""
        if self.type == OutsideError.__name__ and self.source != "system":
            return ""
        return self.type

    def __str__(self) -> str:
        parts = [self.shown_type, self.message]
        if self.source != "system":
            parts.insert(0, self.source)
        return ": ".join(part for part in parts if part)
