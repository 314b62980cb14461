"""The providers that `init` knows. A hosted one's URL must be one that the price catalogue recognises."""

from dataclasses import dataclass
from urllib.parse import urlsplit

from tenants.models import BackendKind


@dataclass(frozen=True)
class Preset:
    name: str
    title: str
    # Empty where each user has an address of their own.
    origin: str
    path: str = "/v1"
    # Empty where a key is optional.
    key_variable: str = ""
    # Only for the first snippet. Empty where the server or the user names one.
    sample_model: str = ""
    kind: str = BackendKind.OPENAI_CHAT
    # How to start the server, for one that the user runs.
    start_hint: str = ""

    @property
    def is_local(self) -> bool:
        return bool(self.start_hint)

    @property
    def url(self) -> str:
        return self.origin and self.origin + self.path

    def base_url(self, address: str) -> str:
        """The base URL at an address, which people often give without the provider's usual path."""
        address = address.rstrip("/")
        return address if urlsplit(address).path else address + self.path


PRESETS = {
    preset.name: preset
    for preset in (
        Preset(
            "openai",
            "OpenAI",
            "https://api.openai.com",
            key_variable="OPENAI_API_KEY",
            sample_model="gpt-5.4-mini",
            kind=BackendKind.OPENAI,
        ),
        Preset(
            "azure",
            "Azure OpenAI",
            "",
            "/openai/v1",
            key_variable="AZURE_OPENAI_API_KEY",
            kind=BackendKind.OPENAI,
        ),
        Preset(
            "openrouter",
            "OpenRouter",
            "https://openrouter.ai",
            "/api/v1",
            "OPENROUTER_API_KEY",
            "openai/gpt-5.4-mini",
        ),
        Preset("groq", "Groq", "https://api.groq.com", "/openai/v1", "GROQ_API_KEY", "openai/gpt-oss-20b"),
        Preset(
            "mistral", "Mistral", "https://api.mistral.ai", "/v1", "MISTRAL_API_KEY", "mistral-small-latest"
        ),
        Preset(
            "together",
            "Together",
            "https://api.together.xyz",
            "/v1",
            "TOGETHER_API_KEY",
            "openai/gpt-oss-120b",
        ),
        Preset(
            "deepseek", "DeepSeek", "https://api.deepseek.com", "/v1", "DEEPSEEK_API_KEY", "deepseek-flash"
        ),
        Preset("xai", "xAI", "https://api.x.ai", "/v1", "XAI_API_KEY", "grok-4.3"),
        Preset("ollama", "Ollama", "http://127.0.0.1:11434", start_hint="`ollama serve`"),
        Preset("vllm", "vLLM", "http://127.0.0.1:8000", start_hint="`vllm serve MODEL`"),
        Preset("llama.cpp", "llama.cpp", "http://127.0.0.1:8080", start_hint="`llama-server -m MODEL.gguf`"),
        Preset("lmstudio", "LM Studio", "http://127.0.0.1:1234", start_hint="`lms server start`"),
        Preset("custom", "Another OpenAI-compatible server", "", path=""),
    )
}
