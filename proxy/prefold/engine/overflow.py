"""The error for a prompt that cannot be brought under its budget."""

import math

from prefold.engine.admitting import Prompt
from prefold.errors import Refusal
from prefold_policies.prompt.item import Role, total_tokens
from prefold_policies.shaping.shaped import Shaped

SMALLEST_SHARE = 0.05  # of the budget, for a part to be worth naming


def too_long(prompt: Prompt, shaped: Shaped) -> Refusal:
    """Claude Code knows an overflow by the first sentence, and LiteLLM by the second."""
    parts, budget = _parts(prompt, shaped), shaped.budget or 0
    largest = sorted(parts.items(), key=lambda part: part[1], reverse=True)
    named = [f"{name} ({tokens} tokens)" for name, tokens in largest if tokens >= budget * SMALLEST_SHARE]
    return Refusal(
        400,
        "context_length_exceeded",
        f"prompt is too long: {shaped.layout.total} tokens > {budget} maximum. "
        f"This model's maximum context length is {budget} tokens under prefold's budget. "
        f"What could not be folded away: {', '.join(named)}.",
    )


def _parts(prompt: Prompt, shaped: Shaped) -> dict[str, int]:
    """Returns the size of each part that stayed in the prompt, in the model's tokens."""
    conversation, history, layout = prompt.conversation, prompt.conversation.history, shaped.layout
    length = len(history.items)
    replies = [at for at in range(length) if history.role(at) is Role.ASSISTANT] or [length]
    counted = {
        "the tools": conversation.tools.tokens,
        "the output schema": conversation.schema_tokens,
        "the system text": total_tokens(shaped.system),
        "the opening messages": history.tokens(0, replies[0]),
        "the newest turn": history.tokens(max(_start_of_last_run(replies), shaped.cut)),
    }
    factor = prompt.call.effective.profile.token_factor
    parts = {name: math.ceil(tokens * factor) for name, tokens in counted.items()}
    if shaped.trigger or sum(parts.values()) <= (shaped.budget or 0):  # otherwise folding could not have helped
        kept = "earlier turns that have to stay, such as protected results and unknown items"
        parts[kept] = layout.total - layout.ledger - layout.tail - sum(parts.values())
    return parts | {"the volatile text": layout.tail}


def _start_of_last_run(positions: list[int]) -> int:
    """Finds where the last reply begins, since one reply may be several items."""
    return max(set(positions).difference(at + 1 for at in positions))
