"""Token counts for calls whose provider has not reported any, or not yet."""

from gateway.llm.view import Reply, Request, Tokens

BYTES_PER_TOKEN = 4
# An image's tokens have nothing to do with the length of its base64.
TOKENS_PER_ATTACHMENT = 1500
# Held for a request that sets no output limit.
DEFAULT_OUTPUT_HOLD = 4096
# Reasoning is billed but not sent, so a silent upstream is taken to be producing it.
HIDDEN_TOKENS_PER_SECOND = 50


def input_tokens(text_bytes: int, attachments: int) -> int:
    return _tokens_in(text_bytes) + attachments * TOKENS_PER_ATTACHMENT


def hold(request: Request) -> Tokens:
    """More than the call is likely to use."""
    output_limit = DEFAULT_OUTPUT_HOLD if request.output_limit is None else request.output_limit
    return Tokens(input=request.estimated_input_tokens * 4 // 3, output=output_limit * request.choices)


def used(request: Request, reply: Reply, silent_seconds: float) -> Tokens:
    """The likely use of a call with no final usage: what was seen, and hidden reasoning within the hold."""
    seen = _tokens_in(
        sum(
            len(text.encode(errors="replace"))
            for message in reply.messages
            for text in (
                message.text,
                message.reasoning,
                *(call.name + call.arguments for call in message.tool_calls),
            )
        )
    )
    output = min(seen + int(silent_seconds * HIDDEN_TOKENS_PER_SECOND), hold(request).output)
    if request.output_limit is None:
        output = max(output, seen)
    # Some servers report running counts, which are exact as far as they go.
    so_far = reply.tokens or Tokens(input=request.estimated_input_tokens)
    return so_far._replace(output=max(so_far.output, output))


def _tokens_in(size: int) -> int:
    return -(-size // BYTES_PER_TOKEN)
