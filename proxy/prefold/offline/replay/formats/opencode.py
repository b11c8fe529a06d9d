"""What `opencode export` writes: one session, whose messages have parts and whose replies have usage."""

import copy
import re
from bisect import bisect_right
from collections.abc import Iterator
from itertools import groupby

from prefold.apis.common.format import Fields
from prefold.apis.common.parts import as_dict, as_list, as_text
from prefold.apis.common.rawjson import dumps
from prefold.apis.registry import APIS
from prefold.apis.replies.usage import Usage
from prefold.offline.replay.formats.spelling import SPELLERS, LoggedTurn, ToolUse, marked_system
from prefold.offline.replay.recording import Compaction, Entry, Json, LoggedRequest, Reader, Recording, count, seconds
from prefold_policies.prompt.conversation import Api

SOURCE = "opencode"

_CLEARED = "[cleared]"
# By "provider/model". Its other providers speak Chat Completions.
_APIS = {
    r"^(?:anthropic|amazon-bedrock|google-vertex-anthropic)/|^opencode/claude": Api.MESSAGES,
    r"^(?:openai|azure)/|^(?:opencode|github-copilot)/gpt-[5-9]": Api.RESPONSES,
    r"^google(?:-vertex)?/|^opencode/gemini": Api.GEMINI,
}


class _Message:
    def __init__(self, value: object) -> None:
        self.info, self.parts = as_dict(as_dict(value).get("info")), as_list(as_dict(value).get("parts"))
        self.id, self.model = as_text(self.info.get("id")), as_text(self.info.get("modelID"))
        self.time = seconds(as_dict(self.info.get("time")).get("created"))
        self.is_reply = self.info.get("role") == "assistant"
        self.is_request = self.is_reply  # It is false for a summary, and for a copy that a compaction kept.
        self.is_summary = self.is_reply and self.info.get("summary") is True

    @property
    def api(self) -> Api:
        name = f"{self.info.get('providerID')}/{self.model}"
        return next((api for pattern, api in _APIS.items() if re.search(pattern, name)), Api.CHAT)

    def parts_of(self, part_type: str) -> list[Json]:
        return [part for part in map(as_dict, self.parts) if part.get("type") == part_type and not part.get("ignored")]

    def request(self, end: int) -> LoggedRequest:
        tokens = as_dict(self.info.get("tokens"))
        read, written = (count(as_dict(tokens.get("cache")).get(name)) for name in ("read", "write"))
        total, output = count(tokens.get("input")) + read + written, count(tokens.get("output"))
        output = max(output, count(tokens.get("total")) - total)  # Some versions leave reasoning out of `output`.
        usage = Usage(input=total, cache_read=read, cache_write=written, output=output)
        mark = "" if "claude" in self.model else None
        return LoggedRequest(end, self.model, self.id, self.time, usage if usage.input else None, mark)

    def turn(self, now: float) -> LoggedTurn:
        text, reasoning = (
            [as_text(part.get("text")) for part in self.parts_of(kind)] for kind in ("text", "reasoning")
        )
        text += ["Summarise."] * len(self.parts_of("compaction"))
        uses = tuple(_use(part, now) for part in self.parts_of("tool"))
        role = "assistant" if self.is_reply else "user"
        return LoggedTurn(role, "\n".join(text), uses, "\n".join(reasoning), self.id if reasoning else "")


class Opencode(Reader):
    def knows(self, fields: Fields) -> bool:
        if "info" not in fields or not fields.get("messages", b"").startswith(b"["):
            return False
        return all(as_dict(first).keys() >= {"info", "parts"} for first in fields.value("messages")[:1])

    def read(self, line: int, value: Json) -> Iterator[Entry]:
        session = as_text(as_dict(value["info"]).get("id")) or SOURCE
        messages = [message for message in map(_Message, value["messages"]) if _was_kept(message)]
        for history, compactions in _histories(messages):
            prunings = sorted(filter(None, (_pruned_at(part) for each in history for part in each.parts_of("tool"))))
            replies = [
                ((each.api, bisect_right(prunings, each.time or 0)), at)
                for at, each in enumerate(history)
                if each.is_request
            ]
            # Another API, or the clearing of old results, rewrites the whole history.
            for _, run in groupby(replies, key=lambda reply: reply[0]):
                positions = [at for _, at in run]
                yield _recording(line, session, history[: positions[-1] + 1], positions[0], compactions)


def _was_kept(message: _Message) -> bool:
    """opencode does not resend a reply that failed, unless the user stopped it."""
    error = as_dict(message.info.get("error"))
    has_content = any(map(message.parts_of, ("text", "tool", "compaction")))
    return has_content and (not error or error.get("name") == "MessageAbortedError")


def _histories(messages: list[_Message]) -> Iterator[tuple[list[_Message], list[Compaction]]]:
    """Splits the session where the user asked for a compaction. Each part comes with its automatic ones."""
    history: list[_Message] = []
    compactions: list[Compaction] = []
    for message in messages:
        if not message.is_summary:
            history.append(message)
            continue
        asking = [history.pop()] if history and history[-1].parts_of("compaction") else []
        part = asking[0].parts_of("compaction")[0] if asking else {}
        current = history[compactions[-1].start if compactions else 0 :]
        tail = next((at for at, each in enumerate(current) if each.id == part.get("tail_start_id")), len(current))
        kept = list(map(copy.copy, [*asking, message, *current[tail:]]))
        for each in kept:
            each.is_request = False
        if part.get("auto") is False:
            yield history, compactions
            history, compactions = kept, []
        else:
            compactions.append(Compaction(len(history), len(history) + len(kept)))
            history += kept
    yield history, compactions


def _pruned_at(part: Json) -> float | None:
    return seconds(as_dict(as_dict(part.get("state")).get("time")).get("compacted"))


def _use(part: Json, now: float) -> ToolUse:
    state, pruned = as_dict(part.get("state")), _pruned_at(part)
    result = _CLEARED if pruned and pruned <= now else as_text(state.get("output") or state.get("error"))
    return ToolUse(as_text(part.get("callID")), as_text(part.get("tool")), as_dict(state.get("input")), result)


def _recording(
    line: int, session: str, history: list[_Message], first: int, compactions: list[Compaction]
) -> Recording:
    """`first` and `compactions` count opencode's messages, each of which may become several of the API's."""
    api, last = history[-1].api, history[-1]
    items: list[Json] = []
    starts, requests = [], []
    for at, message in enumerate(history):
        starts.append(len(items))
        if message.is_request and at >= first and items:
            requests.append(message.request(len(items)))
        items += SPELLERS[api](message.turn(last.time or 0))
    head = {"system": marked_system()} if api is Api.MESSAGES else {}
    body = dumps({**head, APIS[api].format.history_field: items})
    spans = [Compaction(starts[each.start], starts[each.end]) for each in compactions if each.end < len(history)]
    return Recording(line, api, last.model, body, tuple(requests), SOURCE, session, compactions=tuple(spans))
