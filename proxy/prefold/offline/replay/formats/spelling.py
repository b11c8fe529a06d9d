"""Writes turns in an API, for a client that logs them in a form of its own."""

from collections.abc import Callable, Iterator

from msgspec import Struct

from prefold.apis.common.rawjson import dumps
from prefold.offline.replay.recording import Json
from prefold_policies.prompt.conversation import Api


class ToolUse(Struct, frozen=True):
    id: str
    name: str
    arguments: Json
    result: str


class LoggedTurn(Struct, frozen=True):
    """A user's message, or a reply with the results of its calls."""

    role: str
    text: str
    uses: tuple[ToolUse, ...] = ()
    reasoning: str = ""
    signature: str = ""  # It is empty if there was no reasoning, not even hidden.


def marked_system() -> list[Json]:
    """Stands for system text that a log leaves out. Claude Code and opencode set two cache marks on theirs."""
    return [{"type": "text", "text": "...", "cache_control": {"type": "ephemeral"}}] * 2


def _chat(turn: LoggedTurn) -> Iterator[Json]:
    calls = [
        {"id": use.id, "type": "function", "function": {"name": use.name, "arguments": dumps(use.arguments).decode()}}
        for use in turn.uses
    ]
    yield {"role": turn.role, "content": turn.text, "tool_calls": calls}
    for use in turn.uses:
        yield {"role": "tool", "tool_call_id": use.id, "content": use.result}


def _responses(turn: LoggedTurn) -> Iterator[Json]:
    if turn.signature:
        yield {"type": "reasoning", "id": turn.signature, "summary": [{"type": "summary_text", "text": turn.reasoning}]}
    if turn.text:
        yield {"role": turn.role, "content": turn.text}
    for use in turn.uses:
        yield {"type": "function_call", "call_id": use.id, "name": use.name, "arguments": dumps(use.arguments).decode()}
    for use in turn.uses:
        yield {"type": "function_call_output", "call_id": use.id, "output": use.result}


def _messages(turn: LoggedTurn) -> Iterator[Json]:
    thinking = {"type": "thinking", "thinking": turn.reasoning, "signature": turn.signature}
    blocks: list[Json] = [thinking] if turn.signature else []
    blocks += [{"type": "text", "text": turn.text}] if turn.text else []
    blocks += [{"type": "tool_use", "id": use.id, "name": use.name, "input": use.arguments} for use in turn.uses]
    yield {"role": turn.role, "content": blocks}
    if results := [{"type": "tool_result", "tool_use_id": use.id, "content": use.result} for use in turn.uses]:
        yield {"role": "user", "content": results}


def _gemini(turn: LoggedTurn) -> Iterator[Json]:
    parts: list[Json] = [{"text": turn.text}] if turn.text else []
    parts += [{"functionCall": {"name": use.name, "args": use.arguments}} for use in turn.uses]
    yield {"role": "user" if turn.role == "user" else "model", "parts": parts}
    if results := [{"functionResponse": {"name": use.name, "response": {"content": use.result}}} for use in turn.uses]:
        yield {"role": "user", "parts": results}


def _converse(turn: LoggedTurn) -> Iterator[Json]:
    blocks: list[Json] = [{"text": turn.text}] if turn.text else []
    blocks += [{"toolUse": {"toolUseId": use.id, "name": use.name, "input": use.arguments}} for use in turn.uses]
    yield {"role": turn.role, "content": blocks}
    if results := [{"toolResult": {"toolUseId": use.id, "content": [{"text": use.result}]}} for use in turn.uses]:
        yield {"role": "user", "content": results}


SPELLERS: dict[Api, Callable[[LoggedTurn], Iterator[Json]]] = {
    Api.CHAT: _chat,
    Api.RESPONSES: _responses,
    Api.MESSAGES: _messages,
    Api.GEMINI: _gemini,
    Api.CONVERSE: _converse,
}
