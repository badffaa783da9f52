"""The names of cases in tables where each row needs one, as for the text of a link."""

from collections.abc import Iterable, Mapping

from trialkit.records.cases import EMPTY_CASE_ID
from trialkit.values.short_names import shorten_names


def shorten_case_ids(case_ids: Iterable[str], width: int) -> Mapping[str, str]:
    """Map each case's id to a name of at most `width` characters. An eval that has no cases gets "(no case)"."""
    return {**shorten_names(case_ids, width), EMPTY_CASE_ID: "(no case)"}
