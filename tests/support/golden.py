"""Ledgers as one GENERATOR_VERSION writes them. To change them, run `python -m tests.support.golden`."""

import hashlib
import json
from pathlib import Path

from prefold.offline.samples import agent_run, support_chat
from prefold_policies.prompt.conversation import Api
from tests.support import wire
from tests.support.shaping import Shaping
from tests.support.steered import steered_run

FOLDER = Path(__file__).parents[1] / "policies" / "compact" / "ledger" / "golden"
BUDGETS = {"agent": 1800, "steered": 5000, "support": 1800, "chinese": 1800}


def _turns(transcript):
    turns, names = [], {}
    for message in transcript.messages[1:]:
        if message["role"] == "tool":
            turns.append(wire.results((id := message["tool_call_id"], names[id], message["content"])))
        elif message["role"] == "user":
            turns.append(wire.user(message["content"]))
        else:
            functions = {call["id"]: call["function"] for call in message.get("tool_calls", ())}
            names |= {id: function["name"] for id, function in functions.items()}
            calls = [(id, names[id], json.loads(function["arguments"])) for id, function in functions.items()]
            turns.append(wire.assistant(message["content"] or "", calls))
    return turns


def _chinese_chat():
    turns = [wire.user("你好，我想订一家酒店。")]
    for day in range(1, 32):
        turns += [
            wire.assistant(f"好的。{day}号还有{day + 2}间空房，含早餐，离地铁站步行十分钟。还需要别的吗？"),
            wire.user(f"{day}号那晚预算不超过{300 + day * 10}元，不要临街的房间。谢谢，顺便问一下天气怎么样？"),
        ]
    return turns


CONVERSATIONS = {
    "agent": _turns(agent_run(1, 6)),
    "steered": steered_run(),
    "support": _turns(support_chat(1, 14)),
    "chinese": _chinese_chat(),
}
CASES = [(name, api) for name in CONVERSATIONS for api in (Api.CHAT, Api.RESPONSES, Api.MESSAGES, Api.GEMINI)]


def path_of(name, api):
    return FOLDER / f"{name}.{api}.txt"


def written(name, api):
    shaping = Shaping(BUDGETS[name])
    shaping.history(api, CONVERSATIONS[name])
    return f"{shaping.shaped.ledger.text}\n"


def digest():
    return hashlib.sha256("".join(path_of(*case).read_text("utf-8") for case in CASES).encode()).hexdigest()[:8]


if __name__ == "__main__":
    for case in CASES:
        path_of(*case).write_text(written(*case), "utf-8")
    print(f"GENERATOR_VERSION must now end in -{digest()}")
