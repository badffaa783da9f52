"""The repository that a run belongs to. A bundle carries it, so that everybody shares the run to one place."""

from trialkit.values.record import Record


class Repository(Record):
    """A repository, as a team server tells it from others."""

    name: str
    """The name that it asks for on the server, such as `shop`."""
    origin: str = ""
    """The path of git's origin, such as `acme/shop`. It tells apart two repositories that ask for one name."""
