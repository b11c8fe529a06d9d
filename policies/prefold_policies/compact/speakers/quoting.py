"""Writes quotations as attributed lines that their own text can neither forge nor end."""

import re

from prefold_policies.compact.speakers.passages import QUOTED, Origin, Voice
from prefold_policies.prompt.item import source_id

GAP = " […] "
MAX_LABEL_CHARS = 80

_MARKER = re.compile(r"(?:<|\\u003c)(?=\\{0,4}/?prefold-)", re.IGNORECASE)
_OURS = re.compile(r"\W*m\d+\b")
_UNFIT_FOR_LABEL = re.compile(r"[^\w./@#-]")


def escaped(text: str) -> str:
    """Returns the text as one line, without markers and without the ledger's own quotation marks."""
    return defused(" ".join(text.split()))


def defused(text: str) -> str:
    return unmarked(text).replace("«", "‹").replace("»", "›")


def unmarked(text: str) -> str:
    return _MARKER.sub("&lt;", text)


def indented(text: str) -> str:
    """Keeps the text's line breaks, and indents its lines so that none can pass for one of the ledger's own."""
    first, *rest = [line.rstrip() for line in defused(text).splitlines() if line.strip()] or [""]
    return first.lstrip() + "".join([f" {line.strip()}" if _OURS.match(line) else f"\n {line}" for line in rest])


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
