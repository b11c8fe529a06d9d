"""Writes clauses as attributed lines that their own text can neither forge nor end."""

import re
from collections.abc import Iterable, Mapping

from prefold_policies.compact.ledger.entries import Clause, Form
from prefold_policies.compact.ledger.passages import QUOTED, Origin, Voice
from prefold_policies.prompt.conversation import Item, source_id

GAP = " … "
MAX_LABEL_CHARS = 80

_MARKER = re.compile(r"(?:<|\\u003c)(?=\\{0,4}/?prefold-)", re.IGNORECASE)
_UNFIT_FOR_LABEL = re.compile(r"[^\w./@#-]")


def escaped(text: str) -> str:
    """One line, with no marker in it and none of the quotation marks that the ledger itself uses."""
    return defused(" ".join(text.split()))


def defused(text: str) -> str:
    return _MARKER.sub("&lt;", text).replace("«", "‹").replace("»", "›")


def line(position: int, item: Item, clauses: Iterable[Clause], tools: Mapping[str, str], note: str = "") -> str:
    """`clauses` come from one passage, in order."""
    pieces, end = [], None
    for clause in clauses:
        if end is not None:
            follows = clause.form is Form.SENTENCE and clause.start - end <= 1
            pieces.append(" " if follows else GAP)
        pieces.append(clause.text)
        origin, end = clause.origin, clause.start + len(clause.text)
    text = escaped("".join(pieces))
    label = f"{source_id(position)} {speaker(origin, item, tools)}{f' ({note})' if note else ''}"
    return f"{label}: «{text}»" if origin.voice in QUOTED else f"{label}: {text}"


def speaker(origin: Origin, item: Item, tools: Mapping[str, str]) -> str:
    if origin.voice not in QUOTED:
        return origin.voice
    words: list[str | None] = [origin.voice]
    if origin.document:
        words += [origin.document.id, origin.document.version]
    elif origin.voice is not Voice.DOCUMENT:
        words.append(tool_of(origin, item, tools))
    label = " ".join([_UNFIT_FOR_LABEL.sub("_", word[:MAX_LABEL_CHARS]) for word in words if word])
    return f"{label} (outdated)" if origin.outdated else label


def tool_of(origin: Origin, item: Item, tools: Mapping[str, str]) -> str | None:
    part = item.parts[origin.part]
    return part.tool or tools.get(part.ref)
