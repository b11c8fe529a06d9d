"""Reads a transcript through a real adapter, and folds it directly or through the whole of shaping."""

import json

from prefold_policies.compact.ledger import write_ledger
from prefold_policies.compact.ledger.entries import Heading
from prefold_policies.prompt.conversation import Api
from tests.support import wire
from tests.support.shaping import Shaping


def read(turns, api=Api.CHAT, **defaults):
    """The history, and a workspace with an empty memo."""
    shaping = Shaping(**defaults)
    policy = shaping.policy.resolve("default", None, "gpt-5.4", api)
    conversation = shaping.shaper.read(api, json.dumps(wire.request(api, turns)).encode(), "gpt-5.4", policy)
    return conversation.history, shaping.shaper.workspace(api, policy)


def folded(turns, allowance=2000, *, kept=0, api=Api.CHAT, **defaults):
    """The ledger of all but the first turn and the last `kept`."""
    history, workspace = read(turns, api, **defaults)
    length = len(history.items)
    return write_ledger(history, range(1, length - kept), length, allowance, workspace)


def chat(*said):
    """A greeting, which is pinned, then the user and the assistant by turns: the first of `said` is m3."""
    speakers = (wire.user, wire.assistant)
    return [speakers[at % 2](text) for at, text in enumerate(("Hello.", "Hello.", *said))]


def looked_up(text, number=0, tool="lookup"):
    return [wire.assistant("", [(f"c{number}", tool, {"page": number})]), wire.results((f"c{number}", tool, text))]


def worked(*steps):
    """A request, then a round for each (tool, arguments, result): the first call is m2, and its result m3."""
    turns = [wire.user("Go.")]
    for number, (tool, arguments, result) in enumerate(steps):
        turns += [wire.assistant("", [(f"c{number}", tool, arguments)]), wire.results((f"c{number}", tool, result))]
    return turns


def statements(written):
    """Every entry once, whatever its fields."""
    ledger = written.ledger
    found = {(each.source_ids[0], each.text): each for heading in Heading for each in getattr(ledger, heading)}
    return list(found.values())
