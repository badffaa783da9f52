"""One trial, as `run.trials()` gives it."""

from pathlib import Path
from typing import Any

import msgspec

from trialkit.records.transcripts import Transcript
from trialkit.records.trials import Trial
from trialkit.store.database import Store
from trialkit.tracing.queries import Spans


class TrialRow(dict[str, Any]):
    """A row of `trials --format jsonl`. Spans can be large, so they are read from the store only when asked for."""

    def __init__(self, row: dict[str, Any], store: Path) -> None:
        super().__init__(row)
        self._store = store

    @property
    def spans(self) -> Spans:
        """The system's own trace in its last attempt, as a scorer's `trial.spans` has it."""
        trial = self._read_trial()
        if trial is None:
            return Spans()
        return Spans(span for span in trial.spans if span.attempt == trial.attempt and span.purpose == "system")

    @property
    def transcript(self) -> Transcript:
        from trialkit.records.span_transcripts import build_transcript

        return build_transcript(self.spans)

    def __missing__(self, key: str) -> Any:
        """`row["spans"]` gives every span as plain data, including those of scorers and of earlier attempts."""
        if key != "spans":
            raise KeyError(key)
        trial = self._read_trial()
        return msgspec.to_builtins(list(trial.spans)) if trial else []

    def get(self, key: str, default: Any = None) -> Any:
        return self[key] if key == "spans" else super().get(key, default)

    def _read_trial(self) -> Trial | None:
        """Return None for a trial that never ran."""
        with Store(self._store) as store:
            result = store.trials.get(self["id"])
        return result.trial if result else None
