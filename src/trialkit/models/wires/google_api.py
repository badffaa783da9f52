"""What Google's own formats share: where their paths begin, and the header for the API key."""

from trialkit.models.wires.wire_format import WireFormat


class GoogleFormat(WireFormat):
    """`POST /models/MODEL:ACTION`, on Google AI Studio or Vertex AI."""

    default_provider = "gemini"

    def adapt_base_url(self, url: str) -> str:
        if "/projects/" in url:  # Vertex AI
            return f"{url}/publishers/google"
        return url.removesuffix("/openai")  # The base URL of gemini/ is that of its OpenAI-compatible API.

    def request_headers(self, api_key: str) -> dict[str, str]:
        return {"x-goog-api-key": api_key} if api_key else {}
