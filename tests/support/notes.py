"""A scripted agent that works through tool rounds and can write hand-over notes."""

import json

from prefold_policies.prompt.conversation import Api
from tests.support import wire
from tests.support.shaping import ALL_FIT, Shaping

REMINDER = "<prefold-reminder>"
BUDGET = 4000


def note_round(text, *, id="note", result="ok", name="prefold_note", remark="", signature=None):
    return [wire.assistant(remark, [(id, name, {"text": text})], signature), wire.results((id, name, result))]


class Agent:
    """After each `send`, `prompt` is the forwarded history and `text` the whole request as the provider reads it."""

    def __init__(self, api="chat", budget=BUDGET, *, policy=None, tools=("prefold_note", "read"), **fields):
        self.api, self.shaping = Api(api), Shaping(budget, **policy or {})
        self.fields = {"tools": tools, **fields}
        self.turns, self.documents = [wire.user("Fix the failing build. Never touch table ledger_v3.")], ALL_FIT

    @property
    def shaped(self):
        return self.shaping.shaped

    @property
    def ledger(self):
        return self.shaped.ledger.text if self.shaped.ledger else ""

    def send(self, *turns, **fields):
        self.turns += turns
        self.body = wire.request(self.api, self.turns, **self.fields | fields)
        self.sent = self.shaping.send(self.api, self.body, self.documents)
        self.prompt, self.text = wire.without_marks(self.sent)[wire.HISTORY[self.api]], json.dumps(self.sent)
        return self

    def work(self, words=200, **fields):
        return self.send(*wire.tool_round(len(self.turns), words), **fields)

    def work_until(self, condition, **fields):
        for _ in range(80):
            if condition(self.work(**fields)):
                return self
        raise AssertionError("it never happened")

    def until_reminded(self):
        return self.work_until(lambda agent: agent.shaped.notes.reminders)

    def until_folded(self, **fields):
        folds = self.shaped.folds if hasattr(self.shaping, "shaped") else 0
        return self.work_until(lambda agent: agent.shaped.folds > folds, **fields)

    def write_note(self, text, **shape):
        return self.send(*note_round(text, id=f"note_{len(self.turns)}", **shape))
