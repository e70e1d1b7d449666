"""The providers, and what each needs before it can be used."""

from typing import NamedTuple


class Provider(NamedTuple):
    extra: str
    key_variables: tuple[str, ...]
    needs_key: bool = True


AWS_KEY_VARIABLES = ("AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN")
PROVIDERS = {
    "anthropic": Provider("anthropic", ("ANTHROPIC_API_KEY",)),
    "azure": Provider("azure", ("AZURE_OPENAI_API_KEY",)),
    "bedrock": Provider("bedrock", ("AWS_BEARER_TOKEN_BEDROCK",), needs_key=False),
    "cohere": Provider("cohere", ("CO_API_KEY",)),
    "google": Provider("google", ("GOOGLE_API_KEY", "GEMINI_API_KEY")),
    "groq": Provider("groq", ("GROQ_API_KEY",)),
    "huggingface": Provider("huggingface", ("HF_TOKEN",)),
    "mistral": Provider("mistral", ("MISTRAL_API_KEY",)),
    "ollama": Provider("ollama", ("OLLAMA_API_KEY",), needs_key=False),
    "openai": Provider("openai", ("OPENAI_API_KEY",)),
    "openai-chat": Provider("openai", ("OPENAI_API_KEY",)),
    "openrouter": Provider("openrouter", ("OPENROUTER_API_KEY",)),
}
