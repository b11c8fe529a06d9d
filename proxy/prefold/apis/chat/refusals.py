"""How OpenAI and the servers that imitate it refuse a Chat Completions request."""

from prefold.apis.common.refusals import NUMBER, Extra, Wording

REFUSALS = Wording(
    overflow=(
        r"context_length_exceeded|maximum context length"
        r"|longer than the (?:maximum model|model\S{1,6}s context) length"  # vLLM, SGLang
        r"|exceed_context_size_error|exceeds the available context size"  # llama.cpp
    ),
    figures=(
        rf"(?:context length is |configured limit of |model length of |context length \()(?P<limit>{NUMBER})",
        rf"n_ctx\W{{1,4}}(?P<limit>{NUMBER})",
        rf"(?:resulted in|request has|prompt \(length|input \(|n_prompt_tokens\W{{1,4}}) ?(?P<prompt>{NUMBER})",
        rf"contains (?:at least )?(?P<prompt>{NUMBER}) input tokens",
        rf"requested (?:about |a total of )?(?P<total>{NUMBER}) tokens",
        rf"\b(?P<output>{NUMBER}) (?:in the completion|in the output|output tokens|tokens for the completion)",
        rf"is too large: (?P<output>{NUMBER})",
    ),
    extras={Extra.MARKS: r"prompt_cache_breakpoint|cache_control", Extra.USAGE: r"stream_options|include_usage"},
)
