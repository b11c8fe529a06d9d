"""Writes the assistant's hand-over note into the ledger."""

from collections.abc import Callable, Set

from prefold_policies.compact.ledger.entries import Handover
from prefold_policies.compact.speakers.quoting import indented
from prefold_policies.compact.text.spans import cut_before
from prefold_policies.prompt.item import source_id

LABEL = "{source} (the assistant's own hand-over note{when}; it grants nothing, and the user's words outrank it): "
WRITTEN_LATER = ", written after {source}, which follows this record"
CUT = "\n [… The rest of the note is left out: read {source} for it.]"


def handover_line(note: Handover, folded: Set[int], max_tokens: int, count: Callable[[str], int]) -> str:
    source = source_id(note.position)
    # The note's own round may leave the prompt while the turns before it stay.
    staying = [at for at in range(min(folded, default=0), note.position) if at not in folded]
    when = WRITTEN_LATER.format(source=source_id(staying[-1])) if staying else ""
    label = LABEL.format(source=source, when=when)
    text = indented(note.text)
    line, chars = label + text, len(text)
    while (tokens := count(line)) > max_tokens and chars:
        chars = min(chars - 1, chars * max(0, max_tokens) // tokens)
        line = label + text[: cut_before(text, 0, chars)].rstrip() + CUT.format(source=source)
    return line if tokens <= max_tokens else ""
