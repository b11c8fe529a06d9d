"""Finds the system text that changes with each request, and would break the cache if it stayed at the top."""

import re
from collections.abc import Iterator

from msgspec import Struct

from prefold_policies.policy.settings import OrderSettings, VolatileBlock
from prefold_policies.prompt.item import Item, Kind
from prefold_policies.prompt.markers import marked_documents
from prefold_policies.workspace import Workspace

MARKER = VolatileBlock(start="<prefold-volatile>", end="</prefold-volatile>")
LEFT_BEHIND = "(The context for this request is at the end of the conversation.)"  # APIs refuse empty text
MAX_LINE_CHARS = 160

_CLOCK_LABEL = r"""
    (?:the\ )?(?:current|today['’]?s|local|server|system|request)[\ _](?:(?:local|utc|system|server)[\ _])?
        (?:date[\ _]?(?:and\ |&\ |/)?time|date|time(?:stamp)?|day)
    | today | (?:right\ )?now | it\ is\ (?:now|currently) | timestamp | datetime
    | (?:当前|现在的?|今天的?|今日|系统)(?:日期和?时间|日期|时间戳?) | 今天 | 现在 | 时间戳
"""
_ID_LABEL = (
    r"(?:request|trace|span|correlation|session|run|conversation)[\ _-]?id | nonce | (?:请求|会话)\ ?(?:id|编号)"
)
_TIME_WORD = r"""
    \d++ | [\ ,.:/+()\-，：（）年月日号点时分秒]
    | (?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec|mon|tue|wed|thu|fri|sat|sun)[a-z]*+
    | (?:星期|周)[一二三四五六日天] | [上下]午 | 北京时间
    | (?-i:[A-Z]{2,4}T) | utc | gmt | [ap]\.?m | st | nd | rd | th | at | of | [tz]
"""
_ZONE = r"(?-i:[A-Z][a-z]+/[A-Z]\w+)"
_LINK = r"(?:\ \([\w/\ ]{1,20}\))?[*_]*\ ?(?:[:：=是为]|is:?|(?<=\ ))[*_\ ]*+"
_VOLATILE_LINE = re.compile(
    rf"""[\s\#*_\[-]*+(?:
        (?P<clock>{_CLOCK_LABEL}){_LINK}(?=.*(?:\d{{4}}|\d:\d\d))(?>{_ZONE}|{_TIME_WORD})++
        | (?:date|time|时间){_LINK}(?=.*\d:\d\d:\d\d)(?>{_ZONE}|{_TIME_WORD})++
        | (?:{_ID_LABEL}){_LINK}(?=\S*\d|[a-f]{{8}})[\w.:+/=-]{{4,}}
    )[\s.。*\]]*""",
    re.IGNORECASE | re.VERBOSE,
)
_TIME_OF_DAY = re.compile(r"\d:\d\d|\d{9}|\d{8}T|\d[点时]")
_FENCE = re.compile(r"\s*(```|~~~)")
_EXAMPLE = re.compile(r"\b(?:examples?|samples?|e\.g\.|for instance)(?!\w)|示例|例如|样例", re.IGNORECASE)
_EXAMPLE_TAG = re.compile(r"<(/?)[\w-]{0,20}examples?\b", re.IGNORECASE)

Span = tuple[int, int]


class Separated(Struct, frozen=True, gc=False):
    stable: Item
    moved: tuple[str, ...] = ()
    has_block: bool = False  # blocks vary in size, where lines hardly do


def separate(item: Item, workspace: Workspace, *, dates: bool) -> Separated:
    """Splits the volatile lines and blocks from a system message. With `dates`, a bare date is volatile too."""
    order = workspace.settings.order
    return workspace.memoised(
        ("volatile", item.raw, item.digest, dates, order.fingerprint),
        lambda: _separate(item, order, dates, workspace),
        lambda _: 4 * len(item.raw),
        effort=len(item.raw),
    )


def _separate(item: Item, order: OrderSettings, dates: bool, workspace: Workspace) -> Separated:
    texts, moved, has_block = {}, [], False
    for index, part in enumerate(item.parts):
        if part.kind is not Kind.TEXT or not part.path:
            continue
        blocks = [span for block in (MARKER, *order.volatile_blocks) for span in _blocks(part.text, block)]
        if spans := sorted([*blocks, *_lines(part.text, order, dates)]):
            stable, found = _cut_out(part.text, spans)
            texts[index] = stable if stable.strip() else LEFT_BEHIND
            moved += found
            has_block = has_block or bool(blocks)
    return Separated(workspace.editor.with_texts(item, texts), tuple(moved), has_block) if texts else Separated(item)


def _cut_out(text: str, spans: list[Span]) -> tuple[str, list[str]]:
    stable, moved, position = [], [], 0
    for start, end in spans:
        if end > position:
            stable.append(text[position:start])
            moved.append(text[max(start, position) : end].removeprefix(MARKER.start).removesuffix(MARKER.end or ""))
            position = end
    return "".join([*stable, text[position:]]), [piece.strip() for piece in moved if piece.strip()]


def _blocks(text: str, block: VolatileBlock) -> Iterator[Span]:
    end = 0
    while (start := text.find(block.start, end)) >= 0:
        closing = text.find(block.end, start + len(block.start)) if block.end else -1
        end = closing + len(block.end or "") if closing >= 0 else len(text)
        yield start, end


def _lines(text: str, order: OrderSettings, dates: bool) -> Iterator[Span]:
    documents = [(marked.start, marked.end) for marked in marked_documents(text)][::-1]
    for start, line, illustrative in _lines_in_context(text):
        while documents and documents[-1][1] <= start:
            documents.pop()
        quoted = illustrative or (documents and documents[-1][0] <= start)
        found = None if quoted or len(line) > MAX_LINE_CHARS else _VOLATILE_LINE.fullmatch(line)
        plain = found and (dates or not found["clock"] or _TIME_OF_DAY.search(line))
        if plain or any(pattern.search(line.rstrip("\r\n")) for pattern in order.volatile_lines):
            yield start, start + len(line)


def _lines_in_context(text: str) -> Iterator[tuple[int, str, bool]]:
    """Yields each line, where it starts, and whether it is in a code fence or an example."""
    start, fence, tags = 0, None, 0
    in_section = in_paragraph = False
    paragraph_lines = 0
    for line in text.splitlines(keepends=True):
        stripped = line.strip()
        if (opening := _FENCE.match(line)) and line.count(opening[1]) == 1:
            fence = None if fence == opening[1] else fence or opening[1]
        elif stripped.startswith("#") and not fence:
            in_section, in_paragraph = bool(_EXAMPLE.search(line)), False
        elif stripped.endswith((":", "：")) and _EXAMPLE.search(line):
            in_paragraph, paragraph_lines = True, -1
        elif not stripped and paragraph_lines:
            in_paragraph = False
        if "<" in line:
            tags = max(0, tags + sum(-1 if closing else 1 for closing in _EXAMPLE_TAG.findall(line)))
        paragraph_lines += bool(stripped)
        yield start, line, bool(fence or tags or in_section or in_paragraph or stripped.startswith(">"))
        start += len(line)
