"""What `opencode export` writes: one session, whose messages have parts and whose replies have usage."""

import re
from bisect import bisect_right
from collections.abc import Iterator
from itertools import groupby

from prefold.apis.common.format import Fields
from prefold.apis.common.parts import as_dict, as_list, as_text
from prefold.apis.common.rawjson import dumps
from prefold.apis.registry import APIS
from prefold.apis.replies.usage import Usage
from prefold.offline.replay.formats.recording import Found, Json, Reader, Recording, Sent, count, seconds
from prefold.offline.replay.formats.spelling import SPELLERS, Spoken, ToolUse, marked_system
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
        self.is_summary = self.is_reply and self.info.get("summary") is True

    @property
    def api(self) -> Api:
        name = f"{self.info.get('providerID')}/{self.model}"
        return next((api for pattern, api in _APIS.items() if re.search(pattern, name)), Api.CHAT)

    def parts_of(self, part_type: str) -> list[Json]:
        return [part for part in map(as_dict, self.parts) if part.get("type") == part_type and not part.get("ignored")]

    def sent(self, end: int) -> Sent:
        tokens = as_dict(self.info.get("tokens"))
        read, written = (count(as_dict(tokens.get("cache")).get(name)) for name in ("read", "write"))
        total, output = count(tokens.get("input")) + read + written, count(tokens.get("output"))
        output = max(output, count(tokens.get("total")) - total)  # only some versions count reasoning in `output`
        usage = Usage(input=total, cache_read=read, cache_write=written, output=output)
        mark = "" if "claude" in self.model else None
        return Sent(end, self.model, self.id, self.time, usage if usage.input else None, mark)

    def spoken(self, now: float) -> Spoken:
        text, reasoning = (
            [as_text(part.get("text")) for part in self.parts_of(kind)] for kind in ("text", "reasoning")
        )
        text += ["Summarise."] * len(self.parts_of("compaction"))
        uses = tuple(_use(part, now) for part in self.parts_of("tool"))
        role = "assistant" if self.is_reply else "user"
        return Spoken(role, "\n".join(text), uses, "\n".join(reasoning), self.id if reasoning else "")


class Opencode(Reader):
    def knows(self, fields: Fields) -> bool:
        if "info" not in fields or not fields.get("messages", b"").startswith(b"["):
            return False
        return all(as_dict(first).keys() >= {"info", "parts"} for first in fields.value("messages")[:1])

    def read(self, line: int, value: Json) -> Iterator[Found]:
        session = as_text(as_dict(value["info"]).get("id")) or SOURCE
        messages = [message for message in map(_Message, value["messages"]) if _was_kept(message)]
        for history, first_new in _stretches(messages):
            prunings = sorted(filter(None, (_pruned_at(part) for each in history for part in each.parts_of("tool"))))
            replies = [
                ((each.api, bisect_right(prunings, each.time or 0)), at)
                for at, each in enumerate(history)
                if each.is_reply and at >= first_new
            ]
            # Another API, or the clearing of old results, rewrites the whole history.
            for _, run in groupby(replies, key=lambda reply: reply[0]):
                positions = [at for _, at in run]
                yield _recording(line, session, history[: positions[-1] + 1], positions[0])


def _was_kept(message: _Message) -> bool:
    """opencode does not resend a reply that failed, unless the user stopped it."""
    error = as_dict(message.info.get("error"))
    has_content = any(map(message.parts_of, ("text", "tool", "compaction")))
    return has_content and (not error or error.get("name") == "MessageAbortedError")


def _stretches(messages: list[_Message]) -> Iterator[tuple[list[_Message], int]]:
    """The history between two compactions, and how many of its messages it took over."""
    history: list[_Message] = []
    taken_over = 0
    for message in messages:
        if message.is_summary:
            yield history, taken_over
            tails = [part.get("tail_start_id") for each in history[-1:] for part in each.parts_of("compaction")]
            start = next((at for at, each in enumerate(history) if each.id in tails), len(history))
            history = [*history[-1:], message, *history[start:-1]]
            taken_over = len(history)
        else:
            history.append(message)
    yield history, taken_over


def _pruned_at(part: Json) -> float | None:
    return seconds(as_dict(as_dict(part.get("state")).get("time")).get("compacted"))


def _use(part: Json, now: float) -> ToolUse:
    state, pruned = as_dict(part.get("state")), _pruned_at(part)
    result = _CLEARED if pruned and pruned <= now else as_text(state.get("output") or state.get("error"))
    return ToolUse(as_text(part.get("callID")), as_text(part.get("tool")), as_dict(state.get("input")), result)


def _recording(line: int, session: str, history: list[_Message], first: int) -> Recording:
    api, last = history[-1].api, history[-1]
    items: list[Json] = []
    sent = []
    for at, message in enumerate(history):
        if message.is_reply and at >= first and items:
            sent.append(message.sent(len(items)))
        items += SPELLERS[api](message.spoken(last.time or 0))
    head = {"system": marked_system()} if api is Api.MESSAGES else {}
    body = dumps({**head, APIS[api].format.history_field: items})
    return Recording(line, api, last.model, body, tuple(sent), SOURCE, session)
