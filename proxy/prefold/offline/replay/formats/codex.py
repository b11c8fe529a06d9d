"""Codex's rollout files, which speak Responses: the items as they were sent, and events with each reply's usage."""

import sys
from collections.abc import Callable, Iterable, Iterator

from msgspec.structs import replace

from prefold.apis.common.format import Fields
from prefold.apis.common.parts import as_dict, as_list, as_text
from prefold.apis.common.rawjson import dumps
from prefold.apis.replies.usage import Usage
from prefold.offline.replay.formats.bodies import holds_request
from prefold.offline.replay.formats.recording import Found, Json, Reader, Recording, Remark, Sent, count, seconds
from prefold_policies.prompt.conversation import Api
from prefold_policies.prompt.item import digest_of

SOURCE = "Codex"
CHARS_PER_TOKEN = 4  # as Codex reckons when it cuts a result
RESULT_ALLOWANCE = 1.2
MAX_ANCESTORS = 100

_FIELDS = {"type", "timestamp", "payload"}
_CONTEXT = ("<", "# AGENTS.md")  # how the messages begin that Codex itself sends as the user
_INHERITS = Remark("Codex sessions that continue a file which was not given, whose turns are counted as head")


class Codex(Reader):
    def __init__(self, lines_of: Callable[[str], Iterable[Json]]) -> None:
        """`lines_of` reads the log with this id, if it is at hand."""
        self._lines_of = lines_of
        self._meta: Json = {}
        self._line, self._model, self._result_chars = 0, "", 0
        self._items: list[Json] = []
        self._sent: list[Sent] = []
        self._time: float | None = None  # of the last item
        self._trail = b""  # a digest of the items so far: a fork copies them, but with new times
        self._awaits_usage = False
        self._last_usage: Usage | None = None
        self._early_usage: Usage | None = None  # older versions log it ahead of its reply

    def knows(self, fields: Fields) -> bool:
        return fields.keys() >= _FIELDS and not holds_request(fields)

    def read(self, line: int, value: Json) -> Iterator[Found]:
        payload, self._line = as_dict(value["payload"]), self._line or line
        match value["type"], payload.get("type"):
            case "session_meta", _ if self._items or not self._meta:  # a fork's own line is followed by its parent's
                yield from self._restart([])
                self._meta, self._trail, self._last_usage = payload, b"", None
                yield from self._inherit(line, as_dict(payload.get("history_base")), sys.maxsize, MAX_ANCESTORS)
            case "turn_context", _:
                self._model, limit = as_text(payload.get("model")), as_dict(payload.get("truncation_policy"))
                unit = CHARS_PER_TOKEN if limit.get("mode") == "tokens" else 1
                self._result_chars = int(count(limit.get("limit")) * unit * RESULT_ALLOWANCE)
            case "response_item", item_type if item_type != "ghost_snapshot":
                self._add(payload, seconds(value["timestamp"]))
            case "event_msg", "token_count":
                self._count(as_dict(as_dict(payload.get("info")).get("last_token_usage")))
            case "token_usage_record", _:
                self._count(as_dict(payload.get("usage")))
            case "event_msg", "thread_rolled_back":
                undone = self._user_turns()[::-1][: count(payload.get("num_turns"))]
                yield from self._restart(self._items[: min(undone, default=None)])
            case "compacted", _:
                summary = {"type": "message", "role": "user", "content": as_text(payload.get("message"))}
                history = list(map(as_dict, as_list(payload.get("replacement_history"))))
                yield from self._restart(history or [*(self._items[at] for at in self._user_turns()), summary])

    def finish(self) -> Iterator[Found]:
        return self._restart([])

    def _inherit(self, line: int, base: Json, end: int, ancestors: int) -> Iterator[Found]:
        """Newer versions do not copy the history that a fork begins with, but say where it is."""
        if not base:
            return
        end, value = min(end, count(base.get("end_ordinal_exclusive"))), None
        for number, value in enumerate(self._lines_of(as_text(base.get("thread_id"))) if ancestors else ()):
            if value.get("type") == "session_meta":
                earlier = {} if number else as_dict(as_dict(value.get("payload")).get("history_base"))
                yield from self._inherit(line, earlier, end, ancestors - 1)
            elif count(value.get("ordinal", number)) >= end:
                break
            elif value.keys() >= _FIELDS:
                yield from self.read(line, value)
        if value is None:
            yield _INHERITS

    def _add(self, item: Json, time: float | None) -> None:
        if item.get("role") == "user":
            self._awaits_usage = False
        elif self._begins_reply(item):
            self._sent.append(Sent(len(self._items), self._model, self._trail.hex(), self._time))
            self._awaits_usage = True
        if 0 < self._result_chars < len(output := as_text(item.get("output"))):  # the log has it whole
            item = item | {"output": f"{output[: self._result_chars // 2]}…{output[-self._result_chars // 2 :]}"}
        if item.get("type") == "reasoning":  # where its content was scrubbed, nothing else tells one from another
            item = item | {"id": self._trail.hex()[:8]}
        self._items.append(item)
        self._time, self._trail = time, digest_of(self._trail + dumps(item))
        if self._early_usage and self._awaits_usage:
            self._settle(self._early_usage)

    def _begins_reply(self, item: Json) -> bool:
        """A quick tool's output may be logged before the reply's next call. Only the usage shows where a reply ends."""
        is_unfinished = self._awaits_usage and self._last_usage
        return bool(self._items and _is_reply(item) and not _is_reply(self._items[-1]) and not is_unfinished)

    def _count(self, counts: Json) -> None:
        usage = Usage(
            input=count(counts.get("input_tokens")),
            cache_read=count(counts.get("cached_input_tokens")),
            cache_write=count(counts.get("cache_write_input_tokens")),
            output=count(counts.get("output_tokens")),
        )
        if not usage.input or usage == self._last_usage:  # it is repeated with every change in the rate limits
            return
        self._last_usage = self._early_usage = usage
        if self._awaits_usage:
            self._settle(usage)

    def _settle(self, usage: Usage) -> None:
        self._sent[-1] = replace(self._sent[-1], id=f"{self._trail.hex()}-{usage.input}", usage=usage)
        self._awaits_usage, self._early_usage = False, None

    def _user_turns(self) -> list[int]:
        return [at for at, item in enumerate(self._items) if item.get("role") == "user" and _is_typed(item)]

    def _restart(self, items: list[Json]) -> Iterator[Recording]:
        """Gives what has been read, and goes on from these items."""
        if self._sent:
            # Newer models get their tools and instructions as items.
            is_inline = self._items[0].get("type") == "additional_tools"
            instructions = None if is_inline else as_dict(self._meta.get("base_instructions")).get("text")
            body = dumps({"instructions": instructions, "input": self._items})
            session = as_text(self._meta.get("id")) or SOURCE
            yield Recording(self._line, Api.RESPONSES, self._model, body, tuple(self._sent), SOURCE, session)
        self._line, self._items, self._sent = 0, items, []
        self._awaits_usage, self._early_usage = False, None


def _is_reply(item: Json) -> bool:
    item_type = as_text(item.get("type"))
    return item.get("role") == "assistant" or item_type == "reasoning" or item_type.endswith("_call")


def _is_typed(message: Json) -> bool:
    return not any(
        as_text(as_dict(block).get("text")).startswith(_CONTEXT) for block in as_list(message.get("content"))
    )
