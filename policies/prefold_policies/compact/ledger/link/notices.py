"""Follows what the client told the model: its instructions, its reminders and its account of the environment."""

import re
from collections.abc import Sequence
from itertools import groupby

from prefold_policies.compact.ledger.entries import Entry, Priority, Turns, keep_together, retire
from prefold_policies.compact.ledger.link.paragraphs import tokens_of
from prefold_policies.compact.ledger.link.steps import Step
from prefold_policies.compact.speakers.clients import TextPurpose
from prefold_policies.compact.speakers.passages import Voice
from prefold_policies.compact.tools.kinds import ToolKind

SAME_TEXT_CHARS = 200  # Two copies of a skill end alike, though one may have a header that the other lacks.
SHORT_TOKENS = 400

_PROJECT_RULES = re.compile(r"AGENTS|CLAUDE|claudeMd|GEMINI|cursorrules|instructions|^Contents of|^As you")
_ONLY_LOOKS = (ToolKind.READ, ToolKind.SEARCH, ToolKind.QUIET)


def follow_instructions(turns: Turns, recent: int) -> None:
    """Instructions are kept once. They are kept whole, since a part would pass for all of the rules.

    A long skill that was loaded before the position `recent` was for an earlier task, and is only pointed to.
    """
    loaded = [entry for turn in turns for entry in turn if entry.priority is Priority.INSTRUCTIONS]
    texts = [list(group) for _, group in groupby(loaded, lambda entry: (entry.position, entry.clause.origin.passage))]
    newest: dict[str, list[Entry]] = {}
    for entries in reversed(texts):
        title, *rest = entries
        keys = [title.clause.file or title.clause.text, entries[-1].clause.text[-SAME_TEXT_CHARS:]]
        # Asked again, a client may say no more than "already loaded", which replaces nothing.
        if any(2 * tokens_of(newest[key]) > tokens_of(entries) for key in keys if key in newest):
            retire(entries)
            continue
        newest |= dict.fromkeys(keys, entries)
        title.priority = Priority.STATE
        if rest:
            title.rest = rest[0]
            rest[0].needs += (title,)
            keep_together(rest)
            is_old_skill = title.position < recent and not _PROJECT_RULES.search(keys[0])
            is_worth_its_room = rest[-1].clause.is_last and (not is_old_skill or tokens_of(rest) <= SHORT_TOKENS)
            retire(rest[1:] if is_worth_its_room else rest)  # The first of them brings the others.


def expire_notices(steps: Sequence[Step], turns: Turns) -> None:
    """Any step but a look may have lifted a reminder, and a ban that returned would stop the work."""
    acted = max((step.position for step in steps if step.call.kind not in _ONLY_LOOKS), default=-1)
    newest_environment = None
    for turn in reversed(turns):
        for entry in turn:
            origin = entry.clause.origin
            if origin.purpose is TextPurpose.ENVIRONMENT:
                newest_environment = newest_environment or entry.position
                entry.is_stale = entry.position < newest_environment
            elif origin.purpose is TextPurpose.REMINDER and origin.voice is Voice.CLIENT and entry.position < acted:
                retire([entry])
