"""Checks that an answer's citations point at passages that were retrieved."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from trialkit.records.scores import Score
from trialkit.scorers.answers import strip_reasoning
from trialkit.scorers.ranking import read_id, read_ranked_ids
from trialkit.scorers.reading import NO_OUTPUT, quote
from trialkit.values.text import pluralize

# Text in square brackets, which may be a Markdown footnote or link: [a], [^a] or [a](target).
_BRACKETS = re.compile(r"[\[【]\^?(?P<text>[^\[\]【】\n]+)[\]】](?:\((?P<target>[^()\s]+)\))?")
_CODE = re.compile(r"```.*?```|`[^`\n]*`", re.DOTALL)


def citations(output: Any, retrieved: Any, *, numbered: bool = False, pattern: str | None = None) -> Score:
    """Whether the output cites something, and cites only `retrieved` passages: `[id]`, or `[1]` if `numbered`."""
    if numbered and retrieved is not None and not isinstance(retrieved, str):
        known = {str(position) for position, _ in enumerate(retrieved, start=1)}
    else:
        known = set(read_ranked_ids(list(retrieved) if isinstance(retrieved, Mapping | set) else retrieved))

    answer = strip_reasoning(output)
    if answer is None:
        return NO_OUTPUT
    if isinstance(answer, list):
        cited = [read_id(citation) for citation in answer]
    elif not isinstance(answer, str):
        raise ValueError(f"citations takes the answer's text, or a list of the ids that it cites, not {quote(answer)}")
    elif pattern is None:
        cited = list(_find_bracketed_citations(answer, known))
    else:
        cited = [match[match.lastindex or 0] for match in re.finditer(pattern, answer)]

    cited = list(dict.fromkeys(cited))
    if not cited:
        return Score(False, "it cites nothing")
    unknown = [citation for citation in cited if citation not in known]
    if unknown:
        return Score(False, f"it cites {quote(unknown)}, but what was retrieved is {quote(sorted(known))}")
    return Score(True, f"it cites {pluralize(len(cited), 'retrieved passage')}: {quote(cited)}")


def _find_bracketed_citations(answer: str, known: set[str]) -> Iterator[str]:
    """Yield each id in square brackets. Brackets in code, as in `items[0]`, are not citations."""
    for match in _BRACKETS.finditer(_CODE.sub("", answer)):
        text = match["text"].strip()
        if text in known:
            yield text
        elif match["target"]:
            yield match["target"]
        else:
            yield from (part.strip() for part in re.split("[,;]", text) if part.strip())
