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
    return unmarked(text).replace("«", "‹").replace("»", "›")


def unmarked(text: str) -> str:
    return _MARKER.sub("&lt;", text)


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
    return attributed(position, origin, tool_of(origin, item, tools) or "", text, note)


def attributed(position: int, origin: Origin, tool: str, text: str, note: str = "") -> str:
    """`text` is escaped already. `tool` names the tool of a call or a result."""
    label = f"{source_id(position)} {speaker(origin, tool)}{f' ({note})' if note else ''}"
    return f"{label}: «{text}»" if origin.voice in QUOTED else f"{label}: {text}"


def speaker(origin: Origin, tool: str) -> str:
    words = [origin.voice, tool if origin.voice in (Voice.CALL, Voice.TOOL) else origin.name]
    if origin.document:
        words += [origin.document.id, origin.document.version or ""]
    label = " ".join([as_label(word) for word in words if word])
    return f"{label} (outdated)" if origin.outdated else label


def as_label(word: str) -> str:
    return _UNFIT_FOR_LABEL.sub("_", word[:MAX_LABEL_CHARS])


def tool_of(origin: Origin, item: Item, tools: Mapping[str, str]) -> str | None:
    part = item.parts[origin.part]
    return part.tool or tools.get(part.ref)
