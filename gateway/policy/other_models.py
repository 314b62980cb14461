"""The models that a request names for a provider, or a gateway behind this one, to use instead."""

from collections.abc import Iterator
from typing import Any

from gateway.llm.limits import MAX_MODEL_NAME
from gateway.llm.view import Request
from gateway.refusals import Code, Refusal

MAX_OTHER_MODELS = 32
_MAX_VALUES = 1000

# OpenRouter's, Vercel's, LiteLLM's and Bifrost's.
_NAMING = {
    "model",
    "models",
    "fallbacks",
    "context_window_fallbacks",
    "content_policy_fallbacks",
    "default_fallbacks",
}
_NAME_TO_NAME = "context_window_fallback_dict"
# What such a field may stand inside.
_HOLDING = {
    "provideroptions",
    "gateway",
    "extra_body",
    "router_settings_override",
    "user_config",
    "model_list",
    "litellm_params",
}
_SEARCHED = {*_NAMING, _NAME_TO_NAME, *_HOLDING}


def other_models(request: Request) -> list[str]:
    """Each once. They go upstream as they are written, by no route. Raises a Refusal."""
    fields = request.parameters.keys() - {"model"}
    if "," not in request.model and _SEARCHED.isdisjoint(map(str.casefold, fields)):
        return []
    # LiteLLM asks every model of a comma-separated name.
    names = {part.strip(): None for name in _names(request.parameters) for part in name.split(",")}
    others = [name for name in names if name and name != request.model]
    if len(others) > MAX_OTHER_MODELS:
        raise _too_many()
    return others


def _names(parameters: dict[str, Any]) -> Iterator[str]:
    # Each value, and whether the texts in it are names. The list grows as it is read.
    values: list[tuple[Any, bool]] = [(parameters, False)]
    room = _MAX_VALUES
    for value, naming in values:
        if isinstance(value, dict | list) and (room := room - len(value)) < 0:
            raise _too_many()
        if isinstance(value, list):
            values += [(item, naming) for item in value]
        elif isinstance(value, dict):
            # A fallback is its own parameters, or {failing name: [names]}.
            may_be_map = naming and "model" not in value
            for key, member in value.items():
                # Servers written in Go, such as Ollama, read a key in any case.
                field = key.casefold()
                if field == _NAME_TO_NAME and isinstance(member, dict):
                    values.append(([*member.values()], True))
                elif field in _NAMING or (may_be_map and isinstance(member, list)):
                    values.append((member, True))
                elif field in _HOLDING:
                    values.append((member, False))
        elif naming and isinstance(value, str):
            if len(value) > MAX_MODEL_NAME:
                raise _too_many()
            yield value


def _too_many() -> Refusal:
    return Refusal(
        Code.INVALID_REQUEST,
        f"The request has too much for its policies to judge. Send at most {MAX_OTHER_MODELS} fallback "
        f"models of up to {MAX_MODEL_NAME} characters each, and {_MAX_VALUES:,} parameters.",
    )
