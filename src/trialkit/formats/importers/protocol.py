"""The interface that every importer implements."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Protocol

from trialkit.errors import UsageError
from trialkit.formats.importers.run_builder import RunBuilder
from trialkit.formats.importers.source import ImportSource
from trialkit.values.text import truncate


class Importer(Protocol):
    """Recognises one format of results, and reads it into a run."""

    name: str
    """The format's short name, such as "inspect". It is stored with imported runs, so it must never change."""
    description: str
    """What error messages call the format, such as "an Inspect log"."""
    extensions: tuple[str, ...]
    """The format's usual file extensions. They are shown in messages, and play no part in recognising a file."""

    def matches(self, source: ImportSource) -> bool:
        """Return whether the source is in this format. The source can be any file or folder.

        A format whose files can be large should look only at `source.head` or `source.first_json_line`.
        """

    def read(self, source: ImportSource, builder: RunBuilder) -> None:
        """Add each trial in the source to `builder`, one at a time.

        There is no need to check the shape of the data. A missing key or a value of the wrong type is reported to the
        user by `report_malformed_data`, and so is any ValueError that this method raises.
        """


@contextmanager
def report_malformed_data(location: Path | str, description: str) -> Iterator[None]:
    """Turn the errors that data of an unexpected shape causes into a UsageError that names the place and format."""
    try:
        yield
    except (LookupError, TypeError, AttributeError, ValueError, OverflowError, RecursionError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise UsageError(f"{location} cannot be read as {description}: {truncate(cause, 200)}") from None
