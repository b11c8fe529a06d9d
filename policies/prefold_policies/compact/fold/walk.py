"""Replays a history from its start, to find which requests got a reminder and which triggered a fold."""

from bisect import bisect_left, bisect_right
from itertools import islice

from prefold_policies.compact.fold.state import Fold, Room
from prefold_policies.compact.fold.step import FoldStep
from prefold_policies.compact.notes.reminder import REMINDER_TOKENS
from prefold_policies.compact.notes.rounds import note_positions, round_at
from prefold_policies.prompt.history import History
from prefold_policies.workspace import Workspace

# A note brings the next fold forward and costs a request. That does not pay where folds are already frequent.
MIN_REPLIES_BEFORE_REMINDER = 3
# After this many reminders in a row have gone unanswered, only every fourth fold gets one.
MAX_IGNORED, FOLDS_PER_RETRY = 2, 4


def find_fold(history: History, room: Room, workspace: Workspace, *, until: int) -> tuple[Fold, int | None]:
    """Returns the fold in force once the history has `until` items, and the position of any reminder since then.

    A reminder at position n stands between the first n items and the reply to them.
    """
    notes = note_positions(history, room.start, room.notes_before)
    fold, ignored = Fold(0, room.start, room.start), 0
    while True:
        is_welcome = ignored < MAX_IGNORED or fold.number % FOLDS_PER_RETRY == FOLDS_PER_RETRY - 1
        reminder = _reminder_after(history, room, fold, until) if is_welcome else None
        trigger = _overflow_after(history, room, fold, until, REMINDER_TOKENS if reminder else 0)
        if reminder and trigger and trigger <= reminder:  # there is no room left for the reminder
            reminder, trigger = None, _overflow_after(history, room, fold, until, 0)
        answers = notes[bisect_left(notes, reminder) : bisect_left(notes, trigger or until)] if reminder else []
        if answers:
            trigger = min(round_at(history, answers[0]).stop, until)
        if not trigger:
            return fold, reminder
        fold = fold_again(history, room, fold, _past_note(history, notes, trigger, until), workspace)
        ignored = 0 if answers else ignored + bool(reminder)
        if fold.surviving_tokens > room.limit and not fold.running.calls:  # they never leave, so no fold can help
            return fold, None


def fold_again(history: History, room: Room, last: Fold, trigger: int, workspace: Workspace) -> Fold:
    return workspace.memoised(
        ("fold", history.chain[trigger], last.number, last.trigger, room, workspace.settings.fingerprint),
        lambda: FoldStep(history, room, last, trigger, workspace).fold(),
        lambda fold: 8 * len(fold.survivors) + sum(len(text) for _, texts in fold.trims for text in texts.values()),
        of_fold=True,
    )


def _reminder_after(history: History, room: Room, fold: Fold, until: int) -> int | None:
    """The first request after this fold that is near enough to the next one."""
    if room.remind_at is None or fold.number < room.remind_from_fold:
        return None
    if (near := _first_past(history, room, fold, until, room.remind_at)) > until:
        return None
    requests = filter(history.ends_request, range(fold.trigger + 1, until + 1))
    earliest = next(islice(requests, MIN_REPLIES_BEFORE_REMINDER - 1, None), until + 1)
    return next(filter(history.ends_request, range(max(earliest, near), until + 1)), None)


def _overflow_after(history: History, room: Room, fold: Fold, until: int, added: int) -> int:
    """The first length at which a request could have been sent and would not have fitted, or 0 if there is none."""
    first = _first_past(history, room, fold, until, room.ceiling - added)
    if first > fold.trigger + 1 and not fold.bulk_at(history, first - 1).fits(room.bulk):
        first = bisect_left(
            range(first), True, fold.trigger + 1, key=lambda length: not fold.bulk_at(history, length).fits(room.bulk)
        )
    for length in range(first, until + 1):
        if length == until or (history.settled[length] and not history.items[length - 1].continues):
            return length
    return 0


def _first_past(history: History, room: Room, fold: Fold, until: int, tokens: int) -> int:
    """The first length after this fold that needs more than `tokens` of the room, or `until` + 1."""
    most, after, end = history.ends[fold.trigger] + tokens - fold.tokens, fold.trigger + 1, until + 1
    # Before the first fold there is nothing to recall. Later, the room kept for it grows with each user message.
    reserve = room.recall_reserve(history, fold.newest, until) if fold.number else 0
    low, high = (bisect_right(history.ends, size, min(after, end), end) for size in (most - reserve, most))
    return bisect_right(
        range(end), most, low, high, key=lambda n: history.ends[n] + room.recall_reserve(history, fold.newest, n)
    )


def _past_note(history: History, notes: list[int], trigger: int, until: int) -> int:
    """Moves a trigger that follows a note to the end of its request.

    Whether the note's round can leave depends on what the client put after it.
    """
    newest = bisect_left(notes, trigger) - 1
    if newest < 0 or round_at(history, notes[newest]).stop < trigger:
        return trigger
    return next(filter(history.ends_request, range(trigger, until)), until)
