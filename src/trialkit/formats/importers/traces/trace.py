"""A production trace, in the one form that every format is read into."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

from trialkit.records.spans import ModelCallInfo, Purpose
from trialkit.values.json_data import Json


@dataclass(eq=False)
class TraceSpan:
    """One step of a trace. It still has the ids that its tracer gave it."""

    id: str
    parent_id: str | None
    name: str
    kind: str = "step"
    """`model`, `tool`, `retriever`, `message` or `step`."""
    start: float = 0.0
    end: float | None = None
    input: Any = None
    output: Any = None
    attributes: Json = field(default_factory=dict)
    error: str | None = None
    call: ModelCallInfo | None = None
    purpose: Purpose = "system"
    attempt: int = 0


class Feedback(NamedTuple):
    """A score that a user or an evaluator gave to a trace."""

    name: str
    value: Any
    """A number, a bool, or a label such as "thumbs_down"."""
    comment: str = ""
    is_automatic: bool = False
    """True if it is known to come from an evaluator, and not from a person."""


@dataclass
class Trace:
    """One request to an app, and everything that was recorded about it."""

    id: str
    spans: list[TraceSpan]
    """In any order."""
    input: Any = None
    """This and `output` are set if the format records them for the trace as a whole."""
    output: Any = None
    start: float = 0.0
    error: str | None = None
    feedback: list[Feedback] = field(default_factory=list)
    metadata: Json = field(default_factory=dict)
    """Extra fields for the trace's case, such as `user_id`. Empty values are left out."""
