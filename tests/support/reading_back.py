"""Asks to read back, as a model and its client would write them, and takes the answers apart."""

import json
import re

from prefold_policies.prompt.item import Kind
from tests.support import wire
from tests.support.shaping import Shaping

_HEADING = re.compile(r"\n<prefold-turn (m\d+)(?::\d+)? ([^>]*?)(?: \(goes on\))?>\n")


def by_tool(what, output="ok", *, id="read_1", name="prefold_read"):
    return [wire.assistant("", [(id, name, {"what": what})]), wire.results((id, name, output))]


def by_shell(command, output, *, id="read_1"):
    return [wire.assistant("", [(id, "bash", {"command": command})]), wire.results((id, "bash", output))]


def results_in(api, body):
    """The text of each tool result in a request."""
    reader = Shaping(mode="policy_only")
    reader.send(api, body)
    return [part.text for item in reader.conversation.history.items for part in item.parts if part.kind is Kind.RESULT]


def answer(shaping, api, turns, **fields):
    """The last result, as it is forwarded."""
    return results_in(api, shaping.send(api, wire.request(api, turns, **fields)))[-1]


def quotations(text):
    """(source id, speaker, text) for each that an answer holds."""
    _, *pieces = _HEADING.split(text.partition("\n</prefold-read>")[0])
    return list(zip(pieces[::3], pieces[1::3], pieces[2::3], strict=True))


def rest_of(text):
    """What an answer says to ask for next, if anything."""
    return text.partition("</prefold-read>\nThere is more. For the rest, ask for ")[2]


def spelled(value):
    return json.dumps(value, ensure_ascii=False)
