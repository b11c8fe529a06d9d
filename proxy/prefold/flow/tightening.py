"""Chooses a smaller window after the upstream found a prompt too long.

Windows come from one fixed ladder, and a refusal leads to the highest rung that could fit. So replicas that were
refused at different sizes come to rest on the same rung, and send the same prompts again.
"""

from prefold.apis.common.refusals import Overflow
from prefold.engine.admitting import Prompt
from prefold_policies.prompt.item import Kind
from prefold_policies.shaping.budget import prompt_room
from prefold_policies.shaping.shaped import Shaped

LADDER = tuple(size << power for power in range(10, -1, -1) for size in (1536, 1024))
MAX_MISCOUNT = 4  # no tokenizer differs from ours by this factor


def tokens_allowed(overflow: Overflow, sent: int) -> int:
    """The most that the upstream might take, by our count."""
    if not overflow.limit:
        return sent - 1
    room = overflow.limit - overflow.output
    return min(sent - 1, room * sent // overflow.prompt if overflow.prompt else room)


def window_for(allowed: int, overflow: Overflow, output_limit: int) -> int | None:
    """None if the reply's own reserve leaves no room, which is for the client to put right."""
    fitting = (window for window in LADDER if window > overflow.output and prompt_room(window, output_limit) <= allowed)
    return next(fitting, None)


def holds_for_others(window: int, overflow: Overflow, prompt: Prompt, refused: Shaped) -> bool:
    """A large miss on a prompt with files in it tells of those files, and not of the model."""
    expected = overflow.limit or refused.budget
    if expected and window * MAX_MISCOUNT >= expected:
        return True
    return not any(part.kind is Kind.OPAQUE for item in prompt.conversation.history.items for part in item.parts)
