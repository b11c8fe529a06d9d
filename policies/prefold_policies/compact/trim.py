"""Shortens tool results without rewording them: what is kept is exact, and each gap is marked."""

import re
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from functools import partial
from itertools import groupby, pairwise

import msgspec
from msgspec.structs import replace

from prefold_policies.compact.tools.failures import is_failure
from prefold_policies.policy.compaction import TrimSettings
from prefold_policies.prompt.item import Item, Kind, Role, digest_of, total_tokens
from prefold_policies.prompt.markers import marked_documents
from prefold_policies.workspace import Workspace

REPEAT_NOTICE = "[The same result as that of {call}, below.]"
SMALLEST_REPEAT = 200  # in characters; a pointer to a shorter result would save nothing
SHORTEST_RUN = 4  # fewer repeated log lines than this are kept
MAX_LINE_CHARS = 400  # a longer line is cut like a paragraph
MAX_JSON_DEPTH = 8
SMALLEST_RESULT = 60  # in tokens; enough for the mark of a gap and a little on each side
TRIES = 6

_CLOCK = re.compile(r"\d\d:\d\d:\d\d(?:[.,]\d+)?")
_JSON = msgspec.json.Decoder(dict[str, msgspec.Raw] | list[msgspec.Raw] | str)


def size_kept_whole(room: int, settings: TrimSettings) -> int:
    return max(settings.min_result_tokens, int(room * settings.result_share))


def trimmed(item: Item, room: int, workspace: Workspace, source: str = "") -> Item:
    """Returns an older item as a fold leaves it: without repeated lines, and cut down if it is oversized."""
    if not item.closes or sum(map(len, _results(item).values())) < SMALLEST_REPEAT:
        return item
    lean = _edited(item, "runs", lambda: _rewritten(item, _without_runs), workspace)
    return shortened(lean, size_kept_whole(room, workspace.settings.trim), workspace, source)


def shortened(item: Item, max_tokens: int, workspace: Workspace, source: str = "") -> Item:
    """Cuts the middle out of an item's results, until it fits or nothing is left to cut.

    Each gap names `source`, the item's id, if it is given.
    """
    short, aim, gone = item, max_tokens, f"left out of {source}" if source else "left out"
    for _ in range(TRIES):  # an API may count escapes that the text does not show
        if short.tokens <= max_tokens or aim <= 0:
            break
        short = _edited(item, (aim, gone), partial(_fitted, item, aim, gone, workspace), workspace)
        aim -= 2 * (short.tokens - max_tokens)
    return short


def without_repeats(items: Sequence[Item], workspace: Workspace) -> list[Item]:
    """Replaces each repeated result with a pointer to its last copy, which cannot be folded before the pointer."""
    last_copies: dict[str, str] = {}
    lean = []
    for item in reversed(items):
        pointers = {}
        for index, text in reversed(_results(item).items()):
            part = item.parts[index]
            if text in last_copies and item.role is Role.TOOL and not item.documents:
                pointers[index] = REPEAT_NOTICE.format(call=last_copies[text])
            elif len(text) >= SMALLEST_REPEAT:
                last_copies[text] = f"call {part.ref}" if part.ref else "a later call"
        lean.append(workspace.editor.with_texts(item, pointers) if pointers else item)
    return lean[::-1]


def _results(item: Item) -> dict[int, str]:
    return {index: part.text for index, part in enumerate(item.parts) if part.kind is Kind.RESULT and part.path}


def _rewritten(item: Item, rewrite: Callable[[str], str]) -> dict[int, str]:
    return {index: new for index, text in _results(item).items() if len(new := rewrite(text)) < len(text)}


def _edited(item: Item, edit: Hashable, texts: Callable[[], Mapping[int, str]], workspace: Workspace) -> Item:
    def apply() -> tuple[Item, ...]:
        changes = texts()
        return (workspace.editor.with_texts(item, changes),) if changes else ()

    key = ("trim", edit, digest_of(item.raw))
    edited = workspace.memoised(key, apply, lambda edited: sum(3 * len(form.raw) for form in edited))
    if not edited or edited[0].tokens >= item.tokens:
        return item
    # The editor reads its new form afresh, and so cannot know a result that came in text for what it is.
    parts = [
        replace(old, text=new.text, tokens=new.tokens) for old, new in zip(item.parts, edited[0].parts, strict=True)
    ]
    return replace(edited[0], parts=tuple(parts), closes=item.closes) if item.role is Role.USER else edited[0]


def _without_runs(text: str) -> str:
    """A run of lines that differ at most in their time of day keeps its first and its last."""
    lines = text.split("\n")
    likeness = partial(_CLOCK.sub, "") if _CLOCK.search(text, 0, 4096) else None
    kept = []
    for _, group in groupby(lines, likeness):
        run = list(group)
        if len(run) >= SHORTEST_RUN and run[0].strip() and "prefold-document" not in run[0].lower():
            run[1:-1] = [f"[… {len(run) - 2} more such lines …]"]
        kept += run
    return "\n".join(kept) if len(kept) < len(lines) and not _parsed(text) else text


def _fitted(item: Item, max_tokens: int, gone: str, workspace: Workspace) -> dict[int, str]:
    results, count = _results(item), workspace.tokenizer.count
    sizes = {index: item.parts[index].tokens or count(text) for index, text in results.items()}
    shares = _fair_shares(list(sizes.values()), max_tokens - item.tokens + sum(sizes.values()))
    texts = {}
    for (index, size), share in zip(sizes.items(), shares, strict=True):
        text, chars = results[index], len(results[index])
        for attempt in range(TRIES):
            if size <= share:
                break
            chars = int(chars * share / size * 0.97**attempt) if attempt < TRIES - 1 else 0
            texts[index] = _cut(text, chars, gone)
            size = count(texts[index])
    return texts


def _fair_shares(sizes: list[int], total: int) -> list[int]:
    """Divides `total` so that small sizes are met in full, and the large ones split what is left equally."""
    cap = left = max(0, total)
    for done, size in enumerate(sorted(sizes)):
        cap = left // (len(sizes) - done)
        if size > cap:
            break
        left -= size
    return [min(size, cap) for size in sizes]


def _cut(text: str, chars: int, gone: str) -> str:
    value = _parsed(text)
    return _cut_json(text.strip(), chars, gone, MAX_JSON_DEPTH) if value else _cut_text(text, chars, gone)


def _parsed(text: str) -> dict[str, msgspec.Raw] | list[msgspec.Raw] | str | None:
    try:
        parsed: dict[str, msgspec.Raw] | list[msgspec.Raw] | str = _JSON.decode(text)
    except (msgspec.DecodeError, RecursionError, UnicodeError):
        return None
    return parsed


def _cut_json(text: str, chars: int, gone: str, depth: int) -> str:
    """Keeps the JSON valid: an array or an object loses members from its middle, and a string loses text."""
    value = _parsed(text) if len(text) > max(chars, 40) else None
    if not value:
        return text
    if isinstance(value, str):
        return msgspec.json.encode(_cut_text(value, chars, gone)).decode()
    if not depth or chars < 40:
        return f'"[… {gone} …]"'
    keys = [f"{msgspec.json.encode(key).decode()}:" for key in value] if isinstance(value, dict) else [""] * len(value)
    members = [bytes(raw).decode() for raw in (value.values() if isinstance(value, dict) else value)]
    cap = chars // 2 if isinstance(value, list) else max(80, *_fair_shares(list(map(len, members)), chars * 3 // 4))
    kept = _ends_and_failures([key + member[:cap] for key, member in zip(keys, members, strict=True)], chars)
    pieces = []
    for run, is_kept in _runs(len(members), kept):
        if is_kept:
            pieces += [keys[at] + _cut_json(members[at], cap, gone, depth - 1) for at in run]
        else:
            pieces.append(f'"… {run[0]}":' * isinstance(value, dict) + f'"[… {len(run)} items {gone} …]"')
    return ("{%s}" if isinstance(value, dict) else "[%s]") % ",".join(pieces)


def _cut_text(text: str, chars: int, gone: str) -> str:
    """A document's markers always stay, so that what is left of it can still be withheld."""
    marked = marked_documents(text)
    edges = sorted({0, len(text), *(at for d in marked for at in (d.start, d.body_start, d.body_end, d.end))})
    markers = {d.start for d in marked} | {d.body_end for d in marked}
    lines: list[str] = []
    pinned = set()
    for start, end in pairwise(edges):
        if start in markers:
            pinned.add(len(lines))
        lines += [text[start:end]] if start in markers else _lines(text[start:end], min(MAX_LINE_CHARS, chars // 4))
    pieces: list[str] = []
    for run, is_kept in _runs(len(lines), pinned | _ends_and_failures(lines, chars)):
        stretch = "".join(lines[run.start : run.stop])
        whole_lines = stretch.endswith("\n") and (not pieces or pieces[-1].endswith("\n"))
        amount = f"{len(stretch.splitlines())} lines" if whole_lines else f"{len(stretch)} characters"
        pieces.append(stretch if is_kept else f"[… {amount} {gone} …]" + "\n" * whole_lines)
    return "".join(pieces)


def _lines(text: str, piece_chars: int) -> Iterator[str]:
    for line in text.splitlines(keepends=True):
        step = len(line) if len(line) <= MAX_LINE_CHARS else max(20, piece_chars)
        for start in range(0, len(line), step):
            yield line[start : start + step]


def _ends_and_failures(lines: list[str], chars: int) -> set[int]:
    """Chooses the lines to keep. Failures may take a third of `chars`, and the start and the end share the rest."""
    failures = (at for at, line in enumerate(lines) if is_failure(line.strip()))
    kept: set[int] = set()
    used = 0
    for order, limit in (
        (failures, chars // 3),
        (range(len(lines)), chars * 2 // 3),
        (reversed(range(len(lines))), chars),
    ):
        for at in order:
            if at not in kept:
                if used + len(lines[at]) > limit:
                    break
                used += len(lines[at])
                kept.add(at)
    return kept


def _runs(length: int, kept: set[int]) -> Iterator[tuple[range, bool]]:
    start = 0
    for is_kept, group in groupby(range(length), kept.__contains__):
        end = start + sum(1 for _ in group)
        yield range(start, end), is_kept
        start = end


def squeezed(items: Sequence[Item], sources: Sequence[str | None], tokens: int, workspace: Workspace) -> Iterator[Item]:
    """Cuts the largest items down to one size, the greatest at which all fits in `tokens`.

    `sources` has the id that each item's gaps are to name, or None for an item that must stay whole.
    """
    sizes = [item.tokens for item, source in zip(items, sources, strict=True) if source is not None]
    cap = max([SMALLEST_RESULT, *_fair_shares(sizes, tokens - total_tokens(items) + sum(sizes))])
    for item, source in zip(items, sources, strict=True):
        yield item if source is None or item.tokens <= cap else shortened(item, cap, workspace, source)
