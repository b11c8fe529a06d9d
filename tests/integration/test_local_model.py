"""Against llama.cpp's real server. Run with `-s` to see the figures."""

import pytest
from structlog.testing import capture_logs

from tests.integration.local_model import chat_server
from tests.support.background import wait_for
from tests.support.extraction import RULE
from tests.support.proxy import ProxyClient
from tests.support.wire import PATHS, assistant, prose, request, user

PATIENCE = 600  # seconds: the model has one thread


@pytest.fixture(scope="module")
def model_url():
    with chat_server() as url:
        yield url


def cached_on_the_second_turn(client):
    client.http.timeout, turns = PATIENCE, [user("Which word comes first?")]
    for clock in ("09:15:02", "10:47:31"):
        system = f"Current time: 2026-03-02 {clock}\nYou answer from this list of words.\n{prose(250)}"
        reply = client.post(PATHS["chat"], request("chat", turns, system=system, model="smol", max_tokens=1))
        turns += [assistant("River."), user("And which comes last?")]
    usage = reply.raise_for_status().json()["usage"]
    return usage["prompt_tokens_details"]["cached_tokens"], usage["prompt_tokens"]


def test_a_clock_at_the_top_no_longer_breaks_the_cache(model_url, start_proxy):
    direct, direct_total = cached_on_the_second_turn(ProxyClient(model_url))
    proxied, proxied_total = cached_on_the_second_turn(start_proxy(upstream=model_url))
    print(f"Cached tokens: {direct} of {direct_total} direct, {proxied} of {proxied_total} through prefold")
    assert direct < direct_total / 4
    assert proxied > proxied_total * 3 / 4


def test_a_real_extractor_adds_only_words_that_were_said(model_url, start_proxy, upstream):
    extraction = {"model": "smol", "upstream": "local", "timeout_seconds": PATIENCE, "start_at": 0}
    proxy = start_proxy(
        {"upstreams": {"local": {"url": model_url}}, "defaults": {"extraction": extraction}}, budget=700
    )
    turns = [user("Plan my trip."), assistant("Gladly."), user(f"{RULE} My knees are not what they were.")]
    turns += [assistant("The old town is steep. " + prose(70)), user("Go on.")]
    with capture_logs() as logs:
        proxy.post(PATHS["chat"], request("chat", turns)).raise_for_status()
        wait_for(lambda: not proxy.services.extractor.reader.running, PATIENCE)
    [outcome] = [line for line in logs if line["event"].startswith("extraction")]
    print(outcome)
    assert outcome["event"] == "extraction"

    turns += [turn for number in range(8) for turn in (assistant(prose(70, number)), user("Go on."))]
    proxy.post(PATHS["chat"], request("chat", turns)).raise_for_status()
    ledger = upstream.last.json["messages"][0]["content"]
    said = " ".join(turn["text"] for turn in turns)
    quoted = [line.partition(": ")[2] for line in ledger.splitlines() if line.startswith("m") and "summary" not in line]
    assert RULE in ledger
    assert all(piece in said for line in quoted for piece in line.split(" … "))
