"""What a trial records besides its return value: checks, metrics, logs, named outputs and attachments."""

from typing import Any, Literal

from trialkit.values.record import Record

Format = Literal[
    "", "markdown", "json", "image", "audio", "video", "file", "percent", "duration", "stars", "number", "currency"
]
"""How an output is displayed. Here and in `Hide` and `Align`, "" means the default."""
Hide = Literal["", "never", "empty", "always"]
Align = Literal["", "left", "center", "right"]
FILE_FORMATS = ("image", "audio", "video", "file")

MAX_ATTACHED_BYTES = 100_000_000
"""The default limit on the total size of one trial's attachments."""


class Check(Record):
    """The result of one `tk.check` or `tk.require`."""

    name: str
    passed: bool
    reason: str = ""
    where: str = ""
    """The line that made the check, as `file:line`."""


class Metric(Record):
    """A quantity from `tk.metric`. Unlike a score, it does not affect whether the trial passes."""

    value: float
    unit: str = ""
    better: Literal["lower", "higher"] | None = None
    """The direction in which a change is an improvement, if there is one."""


class Log(Record):
    """Something that a trial printed, logged with `logging`, or reported as an event with `tk.log`."""

    time: float
    """Seconds since the epoch."""
    kind: Literal["stdout", "stderr", "log", "event"]
    text: str
    data: dict[str, Any] = {}
    """Structured details, such as the keyword arguments of `tk.log`."""


class Output(Record):
    """A named value from `tk.record`, with the options that say how to display it."""

    value: Any
    """If the format is one of `FILE_FORMATS`, this is an attachment's name or a URL."""
    label: str = ""
    format: str = ""
    hide: str = ""
    align: str = ""
    digits: int | None = None
    """The number of decimal places to show."""
    derived: bool = False
    """True if a scorer recorded it, and False if the eval's function did."""
    unit: str = ""
    """Shown beside a number. With the format "currency", it is a symbol or a code such as EUR."""
    scale: int | None = None
    """With the format "stars", the highest rating."""

    @property
    def hidden(self) -> bool:
        if self.hide == "empty":
            return self.value in (None, "", [], {})
        return self.hide == "always"


class Attachment(Record):
    """A file from `tk.attach`. Its content is stored separately, as a blob."""

    blob: str
    """The blob's key."""
    size: int
    """In bytes."""
    media_type: str = "application/octet-stream"


def blob_key(content: bytes) -> str:
    """Return the key under which `content` is stored."""
    from hashlib import sha256

    return sha256(content).hexdigest()
