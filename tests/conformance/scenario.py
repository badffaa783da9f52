"""The one conversation that every agent has, and the models that they ask."""

QUESTION = "What is the weather in Oslo?"
TOOL_ARGUMENTS = {"city": "Oslo"}
TOOL_RESULT = "Rain in Oslo"
ANSWER = "Take an umbrella."

# The input and output tokens of the two calls. The first costs more than the whole budget, on any of the models.
TOKENS = [(100_000, 20), (100_050, 7)]
BUDGET_USD = 0.02

GPT = "gpt-4.1-mini"
CLAUDE = "claude-haiku-4-5"
CLAUDE_ON_BEDROCK = "global.anthropic.claude-haiku-4-5-20251001-v1:0"
GEMINI = "gemini-2.5-flash"
NOVA = "amazon.nova-pro-v1:0"

# Dollars for a million input and output tokens, from each provider's price page.
PRICES = {GPT: (0.40, 1.60), CLAUDE: (1, 5), CLAUDE_ON_BEDROCK: (1, 5), GEMINI: (0.30, 2.50), NOVA: (0.80, 3.20)}

# Each row of the manual's table, with its function in agents.py and its model.
LIBRARIES = {
    "openai": ("with_openai", GPT),
    "AzureOpenAI": ("with_azure_openai", GPT),
    "anthropic": ("with_anthropic", CLAUDE),
    "AnthropicBedrock": ("with_anthropic_bedrock", CLAUDE_ON_BEDROCK),
    "google-genai": ("with_google_genai", GEMINI),
    "google-genai, async": ("with_google_genai_async", GEMINI),
    "boto3": ("with_boto3", NOVA),
    "LiteLLM": ("with_litellm", GPT),
    "LiteLLM, async": ("with_litellm_async", GPT),
    "OpenAI Agents SDK": ("with_openai_agents", GPT),
    "LangGraph": ("with_langgraph", GPT),
    "pydantic-ai": ("with_pydantic_ai", GPT),
    "DSPy": ("with_dspy", GPT),
    "DSPy, async": ("with_dspy_async", GPT),
    "requests": ("with_requests", GPT),
    "aiohttp": ("with_aiohttp", GPT),
}
