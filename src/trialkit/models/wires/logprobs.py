"""The log probabilities of a reply's tokens, and how each wire format gives them."""

from trialkit.values.json_data import Json
from trialkit.values.record import Record


class TokenLogprob(Record):
    """A token, and the natural logarithm of its probability."""

    token: str
    logprob: float
    top_logprobs: tuple["TokenLogprob", ...] = ()
    """The likeliest tokens at this position, if `top_logprobs=N` asked for them."""


def read_openai_logprobs(entries: list[Json] | None) -> list[TokenLogprob] | None:
    """Read the list that Chat Completions and Responses give. Returns None if there is none."""
    if not entries:
        return None
    return [_read_openai_entry(entry) for entry in entries]


def _read_openai_entry(entry: Json) -> TokenLogprob:
    alternatives = tuple(_read_openai_entry(other) for other in entry.get("top_logprobs") or ())
    logprob = entry.get("logprob")
    if logprob is None:  # JSON cannot hold minus infinity, so llama.cpp writes null.
        logprob = float("-inf")
    return TokenLogprob(entry.get("token") or "", logprob, alternatives)


def read_gemini_logprobs(result: Json | None) -> list[TokenLogprob] | None:
    """Read a candidate's `logprobsResult`. Returns None if there is none."""
    if not result or not result.get("chosenCandidates"):
        return None
    positions = result.get("topCandidates") or []
    logprobs = []
    for index, chosen in enumerate(result["chosenCandidates"]):
        others = positions[index].get("candidates", ()) if index < len(positions) else ()
        logprobs.append(_read_gemini_entry(chosen, tuple(_read_gemini_entry(other) for other in others)))
    return logprobs


def _read_gemini_entry(entry: Json, alternatives: tuple[TokenLogprob, ...] = ()) -> TokenLogprob:
    # Google leaves out a field that is zero or empty.
    return TokenLogprob(entry.get("token", ""), entry.get("logProbability", 0.0), alternatives)
