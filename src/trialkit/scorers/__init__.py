"""Scorers: plain functions of an output and what is expected. Those that ask a model are async.

A wrong output gives a failing `Score` with its reason. An unusable expected value raises `ValueError`.
"""

from trialkit.scorers.choices import choice
from trialkit.scorers.classifiers import classification
from trialkit.scorers.combining import negate, weighted
from trialkit.scorers.judges import correctness, embedding_similarity, faithfulness, pairwise, panel, rubric
from trialkit.scorers.matching import contains, contains_any, contains_none, exact, regex
from trialkit.scorers.numeric import number
from trialkit.scorers.similarity import edit_similarity, token_f1
from trialkit.scorers.structure import json_match, json_schema
from trialkit.scorers.tools import tool_called, tool_not_called, tool_order

__all__ = [
    "choice",
    "classification",
    "contains",
    "contains_any",
    "contains_none",
    "correctness",
    "edit_similarity",
    "embedding_similarity",
    "exact",
    "faithfulness",
    "json_match",
    "json_schema",
    "negate",
    "number",
    "pairwise",
    "panel",
    "regex",
    "rubric",
    "token_f1",
    "tool_called",
    "tool_not_called",
    "tool_order",
    "weighted",
]
