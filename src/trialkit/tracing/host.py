"""All that a trial can ask of the run that it belongs to."""

from typing import Protocol


class Host(Protocol):
    """Lives with the coordinator; a trial holds a proxy that works from any thread's event loop.

    Arguments are positional. They and the results may cross processes, so each is annotated with a type that msgspec
    can decode, and a method answers with a value rather than raising.
    """

    async def blob(self, key: str) -> bytes | None:
        """A stored blob's content."""
