"""What a trial notes on its way, beside the value that it returns."""

from typing import Any, Literal

from trialkit.values.record import Record

Format = Literal["", "markdown", "json", "image", "audio", "video", "file", "percent", "duration", "stars", "number"]
Hide = Literal["", "never", "empty", "always"]
Align = Literal["", "left", "center", "right"]
FILE_FORMATS = ("image", "audio", "video", "file")


class Check(Record):
    name: str
    passed: bool
    reason: str = ""
    where: str = ""


class Metric(Record):
    value: float
    unit: str = ""
    better: Literal["lower", "higher"] | None = None


class Log(Record):
    time: float
    kind: Literal["stdout", "stderr", "log", "event"]
    text: str
    data: dict[str, Any] = {}


class Output(Record):
    """A named value that the trial recorded. In one of `FILE_FORMATS`, it is an attachment's name or a URL."""

    value: Any
    label: str = ""
    format: str = ""
    hide: str = ""
    align: str = ""
    digits: int | None = None
    derived: bool = False
    """A scorer recorded it."""

    @property
    def hidden(self) -> bool:
        return self.hide == "always" or (self.hide == "empty" and self.value in (None, "", [], {}))


class Attachment(Record):
    """A file kept with the trial, as a blob."""

    blob: str
    size: int
    media_type: str = "application/octet-stream"


def blob_key(content: bytes) -> str:
    """The address of a blob."""
    from hashlib import sha256

    return sha256(content).hexdigest()
