"""Azure OpenAI: without an API key, azure-identity gets a token from Microsoft Entra ID."""

from collections.abc import Callable, Mapping
from functools import lru_cache

from trialkit.errors import UsageError
from trialkit.models.clouds.cloud import list_variables

_SCOPE = "https://cognitiveservices.azure.com/.default"


class Azure:
    """Implements `Cloud`."""

    extra = "azure"
    sign_in_hint = "Set AZURE_OPENAI_API_KEY, or run `az login`"

    def default_base_url(self) -> str:
        raise UsageError(
            'an azure/ model needs its resource\'s URL: set AZURE_OPENAI_ENDPOINT to "https://NAME.openai.azure.com"'
        )

    def complete_path(self, path: str) -> str:
        if "/deployments/" in path or path.endswith("/v1"):
            return path
        return path.removesuffix("/openai") + "/openai/v1"  # This API needs no `api-version`.

    def authorize(self, url: str, headers: Mapping[str, str], content: bytes) -> dict[str, str]:
        get_token = _create_token_provider(list_variables("AZURE_"))
        return {**headers, "authorization": f"Bearer {get_token()}"}


@lru_cache(8)
def _create_token_provider(variables: object) -> Callable[[], str]:
    """Return the source of tokens for these environment variables. It keeps each token until it nearly expires."""
    from azure.identity import DefaultAzureCredential, get_bearer_token_provider

    return get_bearer_token_provider(DefaultAzureCredential(), _SCOPE)
