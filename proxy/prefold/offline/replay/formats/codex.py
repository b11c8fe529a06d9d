"""Codex's rollout files, which speak Responses: the items as they were sent, and events with each reply's usage."""

import sys
from collections.abc import Callable, Iterable, Iterator

from msgspec.structs import replace

from prefold.apis.common.format import Fields
from prefold.apis.common.parts import as_dict, as_list, as_text
from prefold.apis.common.rawjson import dumps
from prefold.apis.replies.usage import Usage
from prefold.offline.replay.formats.bodies import holds_request
from prefold.offline.replay.recording import (
    Compaction,
    Entry,
    Json,
    LoggedRequest,
    Reader,
    Recording,
    Remark,
    count,
    seconds,
)
from prefold_policies.prompt.conversation import Api
from prefold_policies.prompt.item import digest_of

SOURCE = "Codex"
CHARS_PER_TOKEN = 4  # Codex assumes this when it cuts a result.
RESULT_ALLOWANCE = 1.2
MAX_ANCESTORS = 100

_FIELDS = {"type", "timestamp", "payload"}
_CONTEXT = ("<", "# AGENTS.md")  # Codex's own messages in the user's role begin like this.
_INHERITS = Remark("Codex sessions that continue a file which was not given, whose turns are counted as head")


class Codex(Reader):
    def __init__(self, lines_of: Callable[[str], Iterable[Json]]) -> None:
        """`lines_of` reads the log with this id, if it is at hand."""
        self._lines_of = lines_of
        self._meta: Json = {}
        self._line, self._model, self._result_chars = 0, "", 0
        self._items: list[Json] = []
        self._requests: list[LoggedRequest] = []
        self._compactions: list[Compaction] = []
        self._time: float | None = None  # When the last item was logged.
        self._digest = b""  # It covers the items so far, and serves as an id, since a fork gives them new times.
        self._awaits_usage = False
        self._last_usage: Usage | None = None
        self._early_usage: Usage | None = None  # Older versions log the usage before its reply.

    def knows(self, fields: Fields) -> bool:
        return fields.keys() >= _FIELDS and not holds_request(fields)

    def read(self, line: int, value: Json) -> Iterator[Entry]:
        payload, self._line = as_dict(value["payload"]), self._line or line
        match value["type"], payload.get("type"):
            case "session_meta", _ if self._items or not self._meta:  # A fork's line is followed by its parent's.
                yield from self._restart([])
                self._meta, self._digest, self._last_usage = payload, b"", None
                yield from self._inherit(line, as_dict(payload.get("history_base")), sys.maxsize, MAX_ANCESTORS)
            case "turn_context", _:
                self._model, limit = as_text(payload.get("model")), as_dict(payload.get("truncation_policy"))
                unit = CHARS_PER_TOKEN if limit.get("mode") == "tokens" else 1
                self._result_chars = int(count(limit.get("limit")) * unit * RESULT_ALLOWANCE)
            case "response_item", item_type if item_type != "ghost_snapshot":
                self._add(payload, seconds(value["timestamp"]))
            case "event_msg", "token_count":
                self._read_usage(as_dict(as_dict(payload.get("info")).get("last_token_usage")))
            case "token_usage_record", _:
                self._read_usage(as_dict(payload.get("usage")))
            case "event_msg", "thread_rolled_back":
                undone = self._user_turns()[::-1][: count(payload.get("num_turns"))]
                yield from self._roll_back(min(undone, default=len(self._items)))
            case "compacted", _:
                summary = {"type": "message", "role": "user", "content": as_text(payload.get("message"))}
                history = list(map(as_dict, as_list(payload.get("replacement_history"))))
                self._compact(history or [*(self._items[at] for at in self._user_turns()), summary])

    def finish(self) -> Iterator[Entry]:
        return self._restart([])

    def _inherit(self, line: int, base: Json, end: int, ancestors: int) -> Iterator[Entry]:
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
            self._requests.append(LoggedRequest(len(self._items), self._model, self._digest.hex(), self._time))
            self._awaits_usage = True
        if 0 < self._result_chars < len(output := as_text(item.get("output"))):  # Codex logs it whole and sends it cut.
            item = item | {"output": f"{output[: self._result_chars // 2]}…{output[-self._result_chars // 2 :]}"}
        if item.get("type") == "reasoning":  # If its content was scrubbed, only an id tells it from the others.
            item = item | {"id": self._digest.hex()[:8]}
        self._items.append(item)
        self._time, self._digest = time, digest_of(self._digest + dumps(item))
        if self._early_usage and self._awaits_usage:
            self._attach_usage(self._early_usage)

    def _begins_reply(self, item: Json) -> bool:
        """A quick tool's output may be logged before the reply's next call. Only the usage shows where a reply ends."""
        is_unfinished = self._awaits_usage and self._last_usage
        return bool(self._items and _is_reply(item) and not _is_reply(self._items[-1]) and not is_unfinished)

    def _read_usage(self, counts: Json) -> None:
        usage = Usage(
            input=count(counts.get("input_tokens")),
            cache_read=count(counts.get("cached_input_tokens")),
            cache_write=count(counts.get("cache_write_input_tokens")),
            output=count(counts.get("output_tokens")),
        )
        if not usage.input or usage == self._last_usage:  # Codex repeats it whenever a rate limit changes.
            return
        self._last_usage = self._early_usage = usage
        if self._awaits_usage:
            self._attach_usage(usage)

    def _attach_usage(self, usage: Usage) -> None:
        self._requests[-1] = replace(self._requests[-1], id=f"{self._digest.hex()}-{usage.input}", usage=usage)
        self._awaits_usage, self._early_usage = False, None

    def _user_turns(self) -> list[int]:
        """The positions of what the user typed, in the history that Codex now sends."""
        start = self._compactions[-1].start if self._compactions else 0
        items = enumerate(self._items[start:], start)
        return [at for at, item in items if item.get("role") == "user" and _is_typed(item)]

    def _compact(self, history: list[Json]) -> None:
        """The log does not say whether the user asked for it, so every compaction is taken to be automatic."""
        self._compactions.append(Compaction(len(self._items), len(self._items) + len(history)))
        self._items += history
        self._awaits_usage, self._early_usage = False, None

    def _roll_back(self, end: int) -> Iterator[Recording]:
        if self._compactions and end < self._compactions[-1].end:
            return self._restart(self._items[self._compactions[-1].start : end])
        return self._restart(self._items[:end], self._compactions)

    def _restart(self, items: list[Json], compactions: Iterable[Compaction] = ()) -> Iterator[Recording]:
        """Gives what has been read, and goes on from these items."""
        if self._requests:
            # Newer models get their tools and instructions as items.
            is_inline = self._items[0].get("type") == "additional_tools"
            instructions = None if is_inline else as_dict(self._meta.get("base_instructions")).get("text")
            body = dumps({"instructions": instructions, "input": self._items})
            session = as_text(self._meta.get("id")) or SOURCE
            recording = Recording(self._line, Api.RESPONSES, self._model, body, tuple(self._requests), SOURCE, session)
            yield replace(recording, compactions=tuple(self._compactions))
        self._line, self._items, self._requests, self._compactions = 0, items, [], list(compactions)
        self._awaits_usage, self._early_usage = False, None


def _is_reply(item: Json) -> bool:
    item_type = as_text(item.get("type"))
    return item.get("role") == "assistant" or item_type == "reasoning" or item_type.endswith("_call")


def _is_typed(message: Json) -> bool:
    return not any(
        as_text(as_dict(block).get("text")).startswith(_CONTEXT) for block in as_list(message.get("content"))
    )
