"""Reads Converse replies. A stream's event is an object whose one key is the event's name, as AWS's SDKs give it."""

from collections.abc import Iterable

import msgspec
from msgspec import Struct

from prefold.apis.bedrock.frames import NamedFrames
from prefold.apis.bedrock.reply import REPLIES as BEDROCK_REPLIES
from prefold.apis.converse.blocks import SERVER_CALL
from prefold.apis.converse.screen import ConverseScreen
from prefold.apis.replies import Replies
from prefold.apis.replies.counts import Count, decoded
from prefold.apis.replies.events import Json
from prefold.apis.replies.fitness import Fitness, Unfit
from prefold.apis.replies.screening import CallChecker
from prefold.apis.replies.usage import Usage, billing_for
from prefold.errors import Refusal


class _Write(Struct, rename="camel"):
    ttl: str = ""
    input_tokens: Count = None


class _Counts(Struct, rename="camel"):
    input_tokens: Count = None  # excludes the next two
    cache_read_input_tokens: Count = None
    cache_write_input_tokens: Count = None
    cache_details: list[_Write] | None = None
    output_tokens: Count = None


class _Tier(Struct):
    type: object = None


class _Reply(Struct, rename="camel"):
    usage: _Counts | None = None
    service_tier: _Tier | None = None
    metadata: "_Reply | None" = None  # a stream's last event


_REPLY = msgspec.json.Decoder(_Reply, strict=False)
_GOOD_ENDS = ("end_turn", "stop_sequence", "tool_use")
_SELF_CONTAINED = {"text", "toolUse", "reasoningContent", "citationsContent", "citation"}


class ConverseReplies(Replies):
    usage_bytes = end_bytes = b'"inputTokens"'
    framing = NamedFrames()

    def usage(self, documents: Iterable[bytes]) -> Usage | None:
        for document in decoded(documents, _REPLY):
            reply = document.metadata or document
            if (counts := reply.usage) and counts.input_tokens is not None:
                read, write = counts.cache_read_input_tokens or 0, counts.cache_write_input_tokens or 0
                long_write = sum(each.input_tokens or 0 for each in counts.cache_details or () if each.ttl == "1h")
                billing = billing_for(reply.service_tier and reply.service_tier.type)
                total = counts.input_tokens + read + write
                return Usage(total, read, write, long_write, counts.output_tokens or 0, billing=billing)
        return None

    def judge(self, body: Json, fitness: Fitness) -> None:
        match body:
            case {"output": {"message": {"content": blocks}}}:
                _judge_blocks(blocks, fitness)
                fitness.end(well=body.get("stopReason") in _GOOD_ENDS)
            case {"messageStart": _}:
                fitness.begin("stream")
            case {"contentBlockStart": {"start": block}} | {"contentBlockDelta": {"delta": block}}:
                _judge_blocks([block], fitness)
            case {"messageStop": ending}:
                fitness.end(well=ending.get("stopReason") in _GOOD_ENDS)
            case {"metadata": _}:
                fitness.end("stream")
            case _ if "contentBlockStop" not in body:
                fitness.reject(Unfit.ERROR)

    def screen(self, checker: CallChecker) -> ConverseScreen:
        return ConverseScreen(checker)

    def error_body(self, refusal: Refusal) -> bytes:
        return BEDROCK_REPLIES.error_body(refusal)

    def error_event(self, refusal: Refusal) -> bytes:
        return BEDROCK_REPLIES.error_event(refusal)


def _judge_blocks(blocks: Iterable[Json], fitness: Fitness) -> None:
    """An unknown block is taken for a server tool's."""
    for block in blocks:
        fitness.note_content(block.get("text"), "toolUse" in block, "citationsContent" in block)
        if not block.keys() <= _SELF_CONTAINED or block.get("toolUse", {}).get("type") == SERVER_CALL:
            fitness.reject(Unfit.SERVER_TOOL)


REPLIES = ConverseReplies()
