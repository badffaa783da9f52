"""Recognises a case whose inputs are nearly those of an earlier one."""

from collections.abc import Sequence

from rapidfuzz import fuzz, utils

from trialkit.records.cases import Case
from trialkit.values.jsonable import to_text

MIN_SIMILARITY = 90
"""The percentage of characters that must match, ignoring case, punctuation and the order of words."""


class SeenInputs:
    """The inputs of the cases so far."""

    def __init__(self, input_names: Sequence[str]) -> None:
        self._input_names = input_names
        self._seen: list[list[str]] = []

    def add(self, case: Case) -> None:
        self._seen.append(self._read_inputs(case))

    def has_near_duplicate(self, case: Case) -> bool:
        """Every input must be alike. Two questions about one long document are different cases."""
        inputs = self._read_inputs(case)
        return any(all(map(_are_alike, inputs, earlier)) for earlier in self._seen)

    def _read_inputs(self, case: Case) -> list[str]:
        texts = [to_text(case.get(name)) for name in self._input_names]
        # Text with no words, such as "-1" or "?!", differs only in its punctuation, which must then be kept.
        return [utils.default_process(text) if any(map(str.isalpha, text)) else text for text in texts]


def _are_alike(first: str, second: str) -> bool:
    return bool(fuzz.token_sort_ratio(first, second, score_cutoff=MIN_SIMILARITY))
