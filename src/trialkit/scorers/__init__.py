"""Scorers: plain functions of an output and what is expected. Those that ask a model are async.

A wrong output gives a failing `Score` with its reason. An unusable expected value raises `ValueError`.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from trialkit.scorers.choices import choice as choice
    from trialkit.scorers.citing import citations as citations
    from trialkit.scorers.classifiers import classification as classification
    from trialkit.scorers.combining import negate as negate
    from trialkit.scorers.combining import weighted as weighted
    from trialkit.scorers.judges import correctness as correctness
    from trialkit.scorers.judges import embedding_similarity as embedding_similarity
    from trialkit.scorers.judges import faithfulness as faithfulness
    from trialkit.scorers.judges import pairwise as pairwise
    from trialkit.scorers.judges import panel as panel
    from trialkit.scorers.judges import rubric as rubric
    from trialkit.scorers.matching import contains as contains
    from trialkit.scorers.matching import contains_any as contains_any
    from trialkit.scorers.matching import contains_none as contains_none
    from trialkit.scorers.matching import exact as exact
    from trialkit.scorers.matching import regex as regex
    from trialkit.scorers.numeric import number as number
    from trialkit.scorers.rag_judges import answer_relevance as answer_relevance
    from trialkit.scorers.rag_judges import claim_faithfulness as claim_faithfulness
    from trialkit.scorers.rag_judges import context_relevance as context_relevance
    from trialkit.scorers.ranking import average_precision as average_precision
    from trialkit.scorers.ranking import ndcg as ndcg
    from trialkit.scorers.ranking import precision_at_k as precision_at_k
    from trialkit.scorers.ranking import recall_at_k as recall_at_k
    from trialkit.scorers.ranking import reciprocal_rank as reciprocal_rank
    from trialkit.scorers.similarity import edit_similarity as edit_similarity
    from trialkit.scorers.similarity import token_f1 as token_f1
    from trialkit.scorers.structure import json_match as json_match
    from trialkit.scorers.structure import json_schema as json_schema
    from trialkit.scorers.tools import tool_called as tool_called
    from trialkit.scorers.tools import tool_not_called as tool_not_called
    from trialkit.scorers.tools import tool_order as tool_order

_SCORERS_BY_MODULE = {
    "choices": ["choice"],
    "citing": ["citations"],
    "classifiers": ["classification"],
    "combining": ["negate", "weighted"],
    "judges": ["correctness", "embedding_similarity", "faithfulness", "pairwise", "panel", "rubric"],
    "matching": ["contains", "contains_any", "contains_none", "exact", "regex"],
    "numeric": ["number"],
    "rag_judges": ["answer_relevance", "claim_faithfulness", "context_relevance"],
    "ranking": ["average_precision", "ndcg", "precision_at_k", "recall_at_k", "reciprocal_rank"],
    "similarity": ["edit_similarity", "token_f1"],
    "structure": ["json_match", "json_schema"],
    "tools": ["tool_called", "tool_not_called", "tool_order"],
}
_MODULE_BY_SCORER = {scorer: module for module, scorers in _SCORERS_BY_MODULE.items() for scorer in scorers}
__all__ = sorted(_MODULE_BY_SCORER)


def __getattr__(name: str) -> Any:
    """Import a scorer's module on first use, to keep start-up fast."""
    if name not in _MODULE_BY_SCORER:
        raise AttributeError(f"tk.scorers has no {name!r}: it has {', '.join(__all__)}")
    module = import_module(f"{__name__}.{_MODULE_BY_SCORER[name]}")
    scorer = getattr(module, name)
    globals()[name] = scorer  # Later lookups find it without calling this function.
    return scorer


def __dir__() -> list[str]:
    return __all__
