"""OpenAI Embeddings."""

from trialkit.models.wires.shapes import Answer, Json, openai_usage, reported_cost, shown

PATH = "/embeddings"
FIELDS: tuple[str, ...] = ("input",)


def messages(body: Json) -> list[Json]:
    given = body["input"]
    texts = given if isinstance(given, list) and given and not isinstance(given[0], int) else [given]
    return [shown("user", text if isinstance(text, str) else f"[{len(text)} items]") for text in texts]


def read(body: Json) -> Answer:
    usage = body.get("usage")
    if usage and "prompt_tokens" not in usage:  # Voyage and Jina give only a total.
        usage = usage | {"prompt_tokens": usage.get("total_tokens")}
    return Answer(
        body.get("model") or "",
        finish_reason="stop" if isinstance(body.get("data"), list) else "",
        usage=openai_usage(usage, "prompt_tokens", "completion_tokens"),
        reported_usd=reported_cost(usage),
        error=body.get("error"),
    )


def fold(events: list[Json]) -> Json:
    return {}


def has_token(event: Json) -> bool:
    return False


def is_last(event: Json) -> bool:
    return False
