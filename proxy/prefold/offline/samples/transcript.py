"""Writes a conversation in the shape of Chat Completions."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

Message = dict[str, Any]


def tool(name: str, description: str, **types: str) -> dict[str, Any]:
    properties = {argument: {"type": kind} for argument, kind in types.items()}
    parameters = {"type": "object", "properties": properties, "required": list(types)}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": parameters}}


class Transcript:
    def __init__(self, system: str, tools: Sequence[dict[str, Any]] = ()) -> None:
        self.tools = list(tools)
        self.messages: list[Message] = [{"role": "system", "content": system}]

    def user(self, text: str) -> None:
        self.messages.append({"role": "user", "content": text})

    def assistant(self, text: str) -> None:
        self.messages.append({"role": "assistant", "content": text})

    def call(self, thought: str | None, name: str, arguments: dict[str, Any], result: str) -> None:
        call_id, function = f"call_{len(self.messages)}", {"name": name, "arguments": json.dumps(arguments)}
        calls = [{"id": call_id, "type": "function", "function": function}]
        self.messages.append({"role": "assistant", "content": thought, "tool_calls": calls})
        self.messages.append({"role": "tool", "tool_call_id": call_id, "content": result})

    def body(self, length: int | None = None) -> dict[str, Any]:
        """A request's body, less its model, with the first `length` messages."""
        return {"messages": self.messages[:length], **({"tools": self.tools} if self.tools else {})}

    def turns(self) -> Iterator[tuple[dict[str, Any], Message]]:
        """Each request that a client would send, with the reply to it."""
        for length, message in enumerate(self.messages):
            if message["role"] == "assistant":
                yield self.body(length), message
