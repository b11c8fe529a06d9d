"""A scripted extractor beside a proxy, and a conversation with a need in it that no rule can see."""

import json

from tests.support.background import wait_for
from tests.support.wire import PATHS, assistant, prose, request, user

BUDGET = 1200
RULE = "Never spend more than $450 on the hotel."
IMPLIED = "Stairs are the enemy these days."
NO_PLAIN_FACTS = {"ledger": {"weights": {"user": 0}}}  # else the rules keep IMPLIED, as they do all that was typed


def conversation(rounds, opening=()):
    """It is first folded after about twelve rounds."""
    talk = [turn for n in range(rounds) for turn in (assistant(prose(70, n)), user(f"Tell me of hotel Alpha{n}x."))]
    needs = [user(IMPLIED), assistant("I see."), user(RULE)]
    return [user("Plan my trip."), *opening, assistant("Gladly."), *needs, *talk]


def is_extraction(received):
    return "response_format" in received.json


def turns_in(received):
    return [json.loads(line) for line in received.json["messages"][1]["content"].split("\n")]


def answer(*entries, summary=None):
    listed = [{"source": source, "type": type, "quote": quote} for source, type, quote in entries]
    return {"text": json.dumps({"entries": listed, "summary": summary})}


def finds_the_need(received):
    if not is_extraction(received):
        return {}
    return answer(*((turn["id"], "constraint", IMPLIED) for turn in turns_in(received) if IMPLIED in turn["text"]))


def extractions(upstream):
    return [received for received in upstream.requests if is_extraction(received)]


def settle(proxy):
    wait_for(lambda: not proxy.services.extractor.reader.running)


def forwarded(proxy, upstream, turns, headers=None, api="chat"):
    """What the upstream got for this request. It does not wait for the extractor."""
    response = proxy.post(PATHS[api], request(api, turns), headers)
    assert response.status_code == 200, response.text
    assert "failed_open" not in response.headers.get("Prefold-Warnings", "")
    return next(received for received in reversed(upstream.requests) if not is_extraction(received))


def read_ahead(proxy, upstream, turns=None, headers=None, api="chat"):
    """A request that is near its first fold, and all the extraction that it starts."""
    forwarded(proxy, upstream, turns or conversation(8), headers, api)
    settle(proxy)
