"""Keeps a reply that the model could not finish from being graded as a wrong answer."""

from trialkit.errors import IncompleteReply
from trialkit.models.client import Reply


def require_complete(reply: Reply) -> None:
    """Make the trial an error if a token limit or a content filter ended the reply, so that its result is unknown."""
    if reply.finish_reason == "length":
        raise IncompleteReply(
            "the reply was cut off at its limit of tokens. Raise the limit with --set max_tokens=N, and check the "
            "server's context size. To grade such replies as they are, add --set grade_incomplete=true"
        )
    if reply.finish_reason == "content_filter":
        raise IncompleteReply(
            "the model refused, or a content filter stopped it. To grade such replies as they are, add "
            "--set grade_incomplete=true"
        )
