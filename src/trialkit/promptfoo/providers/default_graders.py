"""The judge and the embedding model that promptfoo picks, by the keys in the environment, if a config names none."""

from typing import NamedTuple

from trialkit.values.json_data import Json


class DefaultGraders(NamedTuple):
    """One company's models."""

    key_variables: tuple[str, ...]
    text: str
    embedding: str
    rubric_options: Json
    """The options that make the judge of `llm-rubric` reply in JSON."""


VERDICT_TOOL = "grade_output"

_JSON_MODE = {"response_format": {"type": "json_object"}}
_VERDICT_SCHEMA = {
    "type": "object",
    "properties": {"pass": {"type": "boolean"}, "score": {"type": "number"}, "reason": {"type": "string"}},
    "required": ["pass", "score", "reason"],
}
_VERDICT_BY_TOOL = {
    "tools": [{"name": VERDICT_TOOL, "description": "Report your verdict.", "input_schema": _VERDICT_SCHEMA}],
    "tool_choice": {"type": "tool", "name": VERDICT_TOOL},
    "showThinking": False,
}

_OPENAI = DefaultGraders(
    ("OPENAI_API_KEY",), "openai:chat:gpt-6-sol", "openai:embedding:text-embedding-3-large", _JSON_MODE
)
_ANTHROPIC = DefaultGraders(
    ("ANTHROPIC_API_KEY",), "anthropic:messages:claude-sonnet-5", _OPENAI.embedding, _VERDICT_BY_TOOL
)
_GOOGLE = DefaultGraders(
    ("GEMINI_API_KEY", "GOOGLE_API_KEY", "PALM_API_KEY"),
    "google:gemini-3.8-flash",
    "google:embedding:gemini-embedding-001",
    {},
)
_MISTRAL = DefaultGraders(
    ("MISTRAL_API_KEY",), "mistral:mistral-large-latest", "mistral:embedding:mistral-embed", _JSON_MODE
)
_AZURE_CREDENTIALS = ("AZURE_API_KEY", "AZURE_OPENAI_API_KEY", "AZURE_CLIENT_SECRET")


def choose_default_graders(env: dict[str, str]) -> DefaultGraders:
    deployment = env.get("AZURE_OPENAI_DEPLOYMENT_NAME")
    has_azure = deployment and env.get("AZURE_DEPLOYMENT_NAME") and any(map(env.get, _AZURE_CREDENTIALS))
    if not has_azure or env.get("OPENAI_API_KEY"):
        return _first_with_key(env, _OPENAI, _ANTHROPIC, _GOOGLE, _MISTRAL)

    embedding = _first_with_key(env, _GOOGLE, _MISTRAL).embedding
    if embedding_deployment := env.get("AZURE_OPENAI_EMBEDDING_DEPLOYMENT_NAME"):
        embedding = f"azure:embedding:{embedding_deployment}"
    return DefaultGraders(_AZURE_CREDENTIALS, f"azure:chat:{deployment}", embedding, {})


def _first_with_key(env: dict[str, str], *candidates: DefaultGraders) -> DefaultGraders:
    for graders in candidates:
        if any(map(env.get, graders.key_variables)):
            return graders
    return _OPENAI
