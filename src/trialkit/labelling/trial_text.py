"""Writes a trial out as text for a model to read, and checks quotes against that text."""

import re
from collections.abc import Iterator, Sequence

from trialkit.analysis.queries import FoundTrial, join_failure_causes
from trialkit.records.span_transcripts import build_transcript
from trialkit.records.spans import Span
from trialkit.values.jsonable import to_text

_MIN_QUOTE_LENGTH = 4
"""A shorter quote would be found in any text, so it counts only if it is a whole line."""
_KINDS_IN_TRANSCRIPT = ("model", "tool", "message", "conversation")
_ESCAPED_SPACE = re.compile(r"\\+[nrt]")
_PLAIN_QUOTES = str.maketrans("“”‘’", "\"\"''", "\\")
_HIDDEN_TOOLS_NOTE = "The agent may have called tools that are not shown."


class TrialText:
    """All that a model is shown of one trial. `with_reasons` adds why the trial did not pass."""

    def __init__(self, found: FoundTrial, *, with_reasons: bool) -> None:
        self.trial_id = found.summary.id
        self.case_id = found.case_id
        result = found.result()
        trial = result.trial
        spans = [span for span in trial.spans if span.attempt == trial.attempt and span.purpose in ("system", "user")]
        spans = _without_scorers(spans)
        transcript = build_transcript(span for span in spans if span.purpose == "system" or span.kind != "model")

        sections = {
            "Case": "\n".join(f"{name}: {to_text(value)}" for name, value in found.case().fields.items()),
            "Conversation": str(transcript),
            "Other steps": "\n".join(_describe_other_steps(spans)),
            "Output": "" if trial.output is None else to_text(trial.output),
            "Error": str(trial.error or ""),
        }
        if with_reasons:
            sections["Why it did not pass"] = join_failure_causes(list(result.iter_failure_causes()))

        self.text = "\n\n".join(f"## {title}\n{body}" for title, body in sections.items() if body)
        if transcript.tools_hidden:
            self.text += f"\n\n{_HIDDEN_TOOLS_NOTE}"
        self._quotable = "\n".join(sections.values())

    def contains(self, quote: str) -> bool:
        """Whether the trial has these words. Case, spacing, JSON's escapes and curly quotation marks may vary."""
        wanted = _normalize(quote)
        if not wanted:
            return False
        if len(wanted) < _MIN_QUOTE_LENGTH:
            return any(_normalize(line) == wanted for line in self._quotable.splitlines())
        return wanted in _normalize(self._quotable)


def _normalize(text: str) -> str:
    unescaped = _ESCAPED_SPACE.sub(" ", text).translate(_PLAIN_QUOTES)
    return " ".join(unescaped.split()).casefold()


def _without_scorers(spans: Sequence[Span]) -> list[Span]:
    """Leave out the scorers' spans and all that is inside them, which would give their verdicts away."""
    scorer_span_ids: set[int | None] = set()
    for span in spans:  # A parent always comes before its children.
        if span.kind == "scorer" or span.parent in scorer_span_ids:
            scorer_span_ids.add(span.id)
    return [span for span in spans if span.id not in scorer_span_ids]


def _describe_other_steps(spans: Sequence[Span]) -> Iterator[str]:
    """Yield a line for each step that the conversation leaves out, such as a retrieval or a command."""
    inside_tool_ids: set[int | None] = set()
    for span in spans:
        if span.kind == "tool" or span.parent in inside_tool_ids:
            inside_tool_ids.add(span.id)  # The conversation has the tool's result.
        elif span.kind not in _KINDS_IN_TRANSCRIPT:
            line = f"{span.kind}: {span.name}"
            if span.input is not None:
                line += f"({to_text(span.input)})"
            outcome = span.error or span.output
            if outcome is not None:
                line += f" -> {to_text(outcome)}"
            yield line
