"""How OpenAI and the servers that imitate it refuse a Chat Completions request."""

from prefold.apis.common.refusals import NUMBER, Extra, Wording
from prefold.apis.replies.events import Event

_OVERFLOWS = (
    r"context[_ ](?:length|window)[_ ]exceeded|max(?:imum)? context length",  # OpenAI, Mistral, LiteLLM and many more
    r"longer than the (?:maximum model|model\S{1,6}s context) length",  # vLLM, SGLang
    r"exceeds the maximum allowed (?:input )?length",  # SGLang
    r"exceed_context_size_error|exceeds the available context size",  # llama.cpp
    r"(?:longer than|exceeds) the context length",  # Ollama
    r"greater than the context length|context length of only|cannot truncate prompt",  # LM Studio
    r"maximum prompt length is",  # xAI
    r"exceeded model token limit",  # Kimi
    r"range of input length should be",  # DashScope
    r"context window exceeds limit",  # MiniMax, whose figure is an error code
    r"reduce the length of the messages",  # Groq
    r"prompt too long|prompt exceeds max",  # Z.ai
)
_BEFORE_LIMIT = (
    r"(?:context|prompt) length is |configured limit of |model length of |context length (?:\(|of (?:only )?)"
    r"|allowed (?:input )?length (?:\(|of )|context size \(|n_ctx\W{1,4}|too large for model with "
    r"|model token limit\W{1,3}|should be \[\d, ?"
)
_BEFORE_PROMPT = (
    r"resulted in |request has |prompt \(length |(?:input|input length|request) \(|n_prompt_tokens\W{1,4}"
    r"|keep the first |n_keep\W{1,3}"
)


def _error_in(event: Event) -> bytes:
    """LM Studio refuses a stream in its first event."""
    return event.data if event.read().get("error") else b""


REFUSALS = Wording(
    overflow="|".join(_OVERFLOWS),
    figures=(
        rf"(?:{_BEFORE_LIMIT})(?P<limit>{NUMBER})",
        rf"(?:{_BEFORE_PROMPT})(?P<prompt>{NUMBER})",
        rf"contains (?:at least )?(?P<prompt>{NUMBER}) (?:input )?tokens",
        rf"requested (?:about |a total of )?(?P<total>{NUMBER}) tokens",
        rf"\b(?P<output>{NUMBER}) (?:in the completion|in the output|output tokens|tokens for the completion)",
        rf"is too large: (?P<output>{NUMBER})",
    ),
    too_many_images=(
        rf"(?:at most|up to|a maximum of) (?P<limit>{NUMBER}) image",  # vLLM, Groq, Azure
        rf"(?:too many images in request. max is|images, exceeding the maximum of) (?P<limit>{NUMBER})",
        r"too many images(?! and documents)",
    ),
    extras={Extra.MARKS: r"prompt_cache_breakpoint|cache_control", Extra.USAGE: r"stream_options|include_usage"},
    error_in=_error_in,
)
