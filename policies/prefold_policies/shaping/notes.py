"""Hand-over notes as a step of a plan: whether to ask for one, in which words, and what they have cost."""

from bisect import bisect_left

from prefold_policies.compact.ledger import Handover
from prefold_policies.compact.notes.channels import Channel, channels_in
from prefold_policies.compact.notes.reminder import REMINDER_TOKENS, asks_for_summary, reminder_text
from prefold_policies.compact.notes.rounds import note_positions, note_text, only_writes_note, round_at
from prefold_policies.prompt.item import Kind
from prefold_policies.shaping.plan import Plan, Reminder
from prefold_policies.shaping.shaped import NoteCounts
from prefold_policies.workspace import Workspace

# Sizes are in tokens, and shares are of the room.
# A note costs a request, which reads the whole head again. That does not pay where the head nearly fills the budget.
MIN_ROOM, MIN_ROOM_PER_HEAD, AMPLE_ROOM = 2000, 0.4, 16_000
# The reminder comes this far before the fold, so that few rounds are large enough to jump past it.
LEAD_SHARE, MAX_LEAD = 0.2, 12_000
MIN_WORDS, MAX_WORDS, WORDS_STEP = 100, 1500, 50
ROOM_PER_WORD = 20
OUTPUT_PER_WORD = 3  # the call must not be cut off by the request's output limit

_SAMPLE_NOTE = "- Done: it's fixed in `a/b.py` (#12, $5).\n" * (MAX_WORDS // 8)


def usable_notes_end(plan: Plan) -> int:
    """Notes from this position on are ignored. One that follows a withheld document may paraphrase it."""
    if not plan.policy.settings.notes.enabled:
        return 0
    first = plan.withholding.first if plan.withholding else None
    return 2**31 if first is None else max(first, 0)


def channel_for(plan: Plan, start: int, workspace: Workspace) -> Channel | None:
    """How the model can write a note, given the head's `start` history items. None if it must not be asked."""
    conversation, guards = plan.original, plan.policy.guards
    if not (plan.optimises and plan.policy.settings.notes.enabled) or plan.budget.vendor_threshold:
        return None
    tools, system = conversation.tools, conversation.system
    channels = workspace.memoised(
        ("channels", tools.canonical, tuple([item.digest for item in plan.system]), conversation.history.chain[start]),
        lambda: channels_in(
            plan.tool_names(start), [tools.raw, *(item.raw for item in (*system, *conversation.history.items[:start]))]
        ),
        lambda _: len(tools.canonical),
        effort=len(tools.raw),
    )
    return next((each for each in channels if not (guards and guards.objection(each.call(_SAMPLE_NOTE)))), None)


def reminder_joins_results(plan: Plan) -> bool:
    """True if nothing may follow a tool's result without ending the model's reasoning, or being refused."""
    profile = plan.policy.profile
    return plan.original.api not in (*profile.system_turns_on, *profile.text_after_results_on)


def reminder_threshold(ceiling: int, head: int) -> int | None:
    """The size past which a request gets a reminder, or None if the room is too small for notes."""
    if ceiling < min(max(MIN_ROOM, head * MIN_ROOM_PER_HEAD), AMPLE_ROOM):
        return None
    return ceiling - REMINDER_TOKENS - min(int(ceiling * LEAD_SHARE), MAX_LEAD)


def reminder_at(plan: Plan, position: int, channel: Channel, room: int) -> Reminder:
    """The history decides where a reminder stands, but this request may be one that has to go without it."""
    traits, history = plan.original.traits, plan.history
    words = min(room // ROOM_PER_WORD, MAX_WORDS, traits.output_limit // OUTPUT_PER_WORD or MAX_WORDS)
    cannot_answer = position == len(history.items) and 0 < traits.output_limit < MIN_WORDS * OUTPUT_PER_WORD
    newest = history.items[history.last_reply_end :]
    is_left_out = (
        cannot_answer
        or traits.starts_thread
        or traits.asks_compaction
        or any(map(asks_for_summary, newest))
        or usable_notes_end(plan) < len(history.items)
        or _was_forced(plan, position)
    )
    words = max(MIN_WORDS, words // WORDS_STEP * WORDS_STEP)
    return Reminder(position, "" if is_left_out else reminder_text(channel, words), words)


def _was_forced(plan: Plan, position: int) -> bool:
    """True if this request forces a choice of tool, and so, as far as its reply shows, did the one at `position`.

    If that reply broke today's choice, it was free and saw the reminder, which then has to stay in place.
    """
    forced, history = plan.original.traits.forced_tools, plan.history
    if forced is None or position == len(history.items):
        return forced is not None
    parts = (part for at in round_at(history, position) for part in history.items[at].parts)
    called = {part.tool for part in parts if part.kind is Kind.CALL}
    return bool(called) == bool(forced) and ("*" in forced or called.issubset(forced))


def handover_of(plan: Plan) -> Handover | None:
    """The note for the ledger of the plan's fold."""
    if not plan.fold or plan.fold.note is None:
        return None
    return Handover(plan.fold.note, note_text(plan.history.items[plan.fold.note]))


def note_counts(plan: Plan) -> NoteCounts:
    history, reminder, estimate = plan.original.history, plan.reminder, plan.budget.estimate
    notes = note_positions(history, 0, len(history.items)) if plan.policy.settings.notes.enabled else []
    is_reminded = bool(reminder and reminder.text and reminder.position == len(history.items))
    if not (notes or is_reminded):
        return NoteCounts()
    newest = round_at(history, history.last_reply_end - 1)
    sizes, known = [history.tokens(at, at + 1) for at in notes], bisect_left(notes, newest.start)
    return NoteCounts(
        reminders=int(is_reminded),
        asked_words=reminder.words if reminder and is_reminded else 0,
        written=len(notes) - known,
        written_tokens=estimate(sum(sizes[known:])),
        is_extra_request=known < len(notes) and only_writes_note(history, newest),
        history_tokens=estimate(sum(sizes)),
    )
