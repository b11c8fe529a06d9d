"""Two replicas on one Redis. Each leak is looked for in real processes, and shown to appear once its guard is off."""

import itertools
import json
import random
import secrets
from contextlib import ExitStack, closing
from dataclasses import dataclass

import httpx2
import pytest
from aiohttp import web
from msgspec.structs import replace

from prefold.flow import response_cache
from prefold.flow.forwarding import Forwarding
from prefold.flow.response_cache import ResponseCache
from prefold.request.report import Report
from prefold.request.versions import check_versions
from prefold_cache_keys.redis import RedisVersions
from prefold_cache_keys.scopes import Facet, Label
from prefold_policies.prompt.conversation import Api
from tests.support.background import Background, wait_for
from tests.support.proxy import KEY, ProcessProxy, ProxyClient
from tests.support.redis import RedisServer, Relay
from tests.support.replies import reply_body, reply_events, sse
from tests.support.upstream import RecordingUpstream
from tests.support.wire import PATHS, request, user

CHAT = PATHS[Api.CHAT]
CACHING = {"response_cache": {"enabled": True}}
RECORDS = [(Facet.DOCUMENT, "a"), (Facet.DOCUMENT, "b"), *((Facet.SUBJECT, name) for name in ("ann", "bo", "eu"))]


class Leak(AssertionError):
    pass


@dataclass
class Fleet:
    one: ProxyClient
    other: ProxyClient
    upstream: RecordingUpstream
    redis: RedisServer

    def __post_init__(self):
        self.name = secrets.token_hex(4)  # of this test's document, principal and question
        self.question = request(Api.CHAT, [user(self.name)])
        self.headers = {"Prefold-Documents": self.name, "Prefold-Principal": self.name}
        self.upstream.reply, self.upstream.handler = {}, None

    def ask(self, proxy, headers=None, path=CHAT, **fields):
        return proxy.post(path, self.question | fields, self.headers | (headers or {})).headers["Prefold-Cache"]

    def warm(self, **differences):
        assert [self.ask(self.one, **differences), self.ask(self.other, **differences)] == ["miss", "hit"]

    def must_miss(self, **differences):
        if (outcome := self.ask(self.other, **differences)) == "hit":
            raise Leak(differences)
        assert outcome == "miss"

    def change(self, kind):
        self.one.admin("PUT", f"/prefold/{kind}/{self.name}", json={"version": "2"}).raise_for_status()


def another_caller(fleet):
    fleet.warm()
    fleet.must_miss(headers={"Authorization": "Bearer sk-other"})
    fleet.must_miss(headers={"Prefold-Principal": "someone-else"})
    fleet.must_miss(headers={"Prefold-Permissions": "finance"})
    fleet.must_miss(headers={"Prefold-Permissions": "finance@2"})


def another_request(fleet):
    fleet.warm()
    fleet.must_miss(**request(Api.CHAT, [user(fleet.name)], system="Be brief."))
    fleet.must_miss(**request(Api.CHAT, [user(fleet.name)], tools=["search"]))
    for fields in ({"response_format": {"type": "json_object"}}, {"max_tokens": 5}, {"stream": True}, {"new_field": 1}):
        fleet.must_miss(**fields)
    for header in ("Anthropic-Beta", "OpenAI-Project", "X-Unheard-Of", "Prefold-Budget", "Prefold-Documents"):
        fleet.must_miss(headers={header: "9000"})
    fleet.must_miss(headers={"Prefold-Documents": f"{fleet.name}@v4"})
    fleet.must_miss(path=f"{CHAT}?api-version=2")
    fleet.question = request(Api.GEMINI, [user(fleet.name)])
    fleet.warm(path=PATHS[Api.GEMINI])
    fleet.must_miss(path=PATHS[Api.GEMINI].replace("-pro", "-flash"))


def a_change_while_the_upstream_is_answering(fleet):
    fleet.upstream.reply = lambda _: fleet.change("documents") or {}
    assert fleet.ask(fleet.other) == "miss"
    fleet.upstream.reply = {}
    fleet.must_miss()


def a_change_through_the_other_replica(fleet):
    fleet.warm()
    fleet.change("permissions")
    fleet.must_miss()


def a_version_record_that_vanishes(fleet):
    fleet.warm()
    fleet.change("documents")
    assert fleet.redis.client.delete(f"prefold:{{versions}}:{Label(Facet.DOCUMENT, fleet.name).digest}")
    fleet.must_miss()


def a_bad_answer(fleet):
    cut = reply_body(Api.CHAT)
    cut["choices"][0]["finish_reason"] = "length"
    failed = b"".join([*reply_events(Api.CHAT)[:2], sse({"error": {"message": "overloaded"}}), b"data: [DONE]\n\n"])
    for stream, reply in [
        (False, {"status": 500, "text": json.dumps(reply_body(Api.CHAT)), "content_type": "application/json"}),
        (False, {"text": json.dumps(cut), "content_type": "application/json"}),
        (True, {"body": failed, "content_type": "text/event-stream"}),
    ]:

        async def answer(*_, reply=reply):
            return web.Response(**reply)

        fleet.upstream.handler = answer
        fleet.must_miss(stream=stream)
        fleet.must_miss(stream=stream)


def ignore_the_credential(patch):
    scope_of = response_cache.scope_of
    patch.setattr(response_cache, "scope_of", lambda *given: replace(scope_of(*given), credential=""))


def key_on_the_body_alone(patch):
    patch.setattr(response_cache, "_envelope", lambda *_: ())


def read_versions_after_the_work(patch):
    lookup, store, read, asked = ResponseCache.lookup, ResponseCache.store, RedisVersions.read, {}

    async def noting_read(self, *given, **options):
        asked.setdefault("versions", self)
        return await read(self, *given, **options)

    async def noting_lookup(self, prompt, destination, checked, *request):
        asked["lookup"] = prompt, destination, request
        return await lookup(self, prompt, destination, checked, *request)

    async def late_store(self, _, *reply):
        prompt, destination, request = asked["lookup"]
        checked = await check_versions(asked["versions"], prompt.call, frozenset(), Report())
        await store(self, (await lookup(self, prompt, destination, checked, *request)).slot, *reply)

    patch.setattr(RedisVersions, "read", noting_read)
    patch.setattr(ResponseCache, "lookup", noting_lookup)
    patch.setattr(ResponseCache, "store", late_store)


def remember_versions_in_each_replica(patch):
    read, known = RedisVersions.read, {}

    async def remembering(self, labels, **options):
        return known.setdefault((self, frozenset(labels)), await read(self, labels, **options))

    patch.setattr(RedisVersions, "read", remembering)


def give_a_missing_record_a_fixed_generation(patch):
    read = RedisVersions.read

    async def counting_from_zero(self, labels, **_):
        snapshot = await read(self, labels)
        states = {label: replace(state, generation=state.generation or "0") for label, state in snapshot.states.items()}
        return replace(snapshot, states=states)

    patch.setattr(RedisVersions, "read", counting_from_zero)


def store_any_answer(patch):
    async def regardless(self, slot, relay, _):
        await self._services.cache.store(slot, relay.content_type, bytes(relay.copy or b""), None)

    patch.setattr(Forwarding, "_store", regardless)


GUARD_OFF = {
    another_caller: ignore_the_credential,
    another_request: key_on_the_body_alone,
    a_change_while_the_upstream_is_answering: read_versions_after_the_work,
    a_change_through_the_other_replica: remember_versions_in_each_replica,
    a_version_record_that_vanishes: give_a_missing_record_a_fixed_generation,
    a_bad_answer: store_any_answer,
}


@pytest.fixture
def redis(tmp_path):
    with RedisServer(tmp_path / "redis") as server:
        yield server


@pytest.fixture(scope="module")
def processes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fleet")
    (folder / "policy.yaml").write_text(json.dumps({"version": 1, "defaults": CACHING}))
    with ExitStack() as stack:
        redis, upstream = stack.enter_context(RedisServer(folder)), stack.enter_context(closing(RecordingUpstream()))
        flags = ["--port", 0, "--upstream", upstream.url, "--redis", redis.url, "--policy", folder / "policy.yaml"]
        proxies = []
        for name in ("one", "other"):
            proxies.append(ProcessProxy([*flags, "--data-dir", folder / name], folder / f"{name}.log"))
            stack.callback(proxies[-1].stop)
        yield *proxies, upstream, redis


@pytest.mark.parametrize("scenario", GUARD_OFF)
def test_no_leak_after(processes, scenario):
    scenario(Fleet(*processes))


@pytest.mark.parametrize("scenario", GUARD_OFF)
def test_with_its_guard_off_the_leak_shows_after(redis, start_proxy, upstream, monkeypatch, scenario):
    GUARD_OFF[scenario](monkeypatch)
    with pytest.raises(Leak):
        scenario(Fleet(*(start_proxy(defaults=CACHING, redis=redis.url) for _ in range(2)), upstream, redis))


def test_clients_that_leave_during_a_slow_read_pass_no_answer_to_the_next(processes):
    fleet = Fleet(*processes)
    fleet.upstream.reply = lambda received: {"text": received.json["user"]}
    questions = [fleet.question | {"user": name} for name in ("leaves", "stays")]
    for question in questions:
        fleet.one.post(CHAT, question, fleet.headers)
    with fleet.redis.frozen():
        for _ in range(3):
            with pytest.raises(httpx2.TimeoutException):
                fleet.other.http.post(CHAT, content=json.dumps(questions[0]), headers=KEY | fleet.headers, timeout=0.02)
    wait_for(lambda: fleet.other.post(CHAT, questions[1], fleet.headers).is_success)
    replies = [fleet.other.post(CHAT, questions[1], fleet.headers).json() for _ in range(6)]
    assert {reply["choices"][0]["message"]["content"] for reply in replies} == {"stays"}


def test_what_clients_see_of_an_outage(processes):
    fleet = Fleet(*processes)
    proxy, logged = fleet.other, len(fleet.other.log)
    plain = fleet.question | {"user": "declares nothing"}
    assert [proxy.post(CHAT, plain).headers["Prefold-Cache"] for _ in range(2)] == ["miss", "hit"]

    fleet.redis.kill()
    try:
        replies = [proxy.post(CHAT, plain) for _ in range(50)]
        assert {(reply.status_code, reply.headers["Prefold-Cache"]) for reply in replies} == {(200, "bypass")}
        for refused in (proxy.post(CHAT, plain, fleet.headers), proxy.admin("DELETE", "/prefold/documents/faq")):
            assert (refused.status_code, refused.json()["error"]["code"]) == (503, "store_unavailable")
        assert proxy.http.get("/readyz").json() == {"status": "ok", "store": "unavailable"}
        assert "prefold_store_up 0.0" in proxy.http.get("/metrics").text
    finally:
        fleet.redis.start()
    for each in (fleet.one, proxy):
        wait_for(lambda each=each: each.post(CHAT, plain).headers["Prefold-Cache"] == "hit")
    lines = [line for line in proxy.log[logged:].splitlines() if '"event":"request"' not in line.replace(" ", "")]
    assert len(lines) <= 10, lines

    fleet.redis.client.flushall()
    assert proxy.post(CHAT, plain).headers["Prefold-Cache"] == "miss"
    assert "prefold_store_resets_total 1.0" in proxy.http.get("/metrics").text
    assert proxy.log.count("store_reset") == 1


def test_a_policy_may_forward_documents_unchecked(redis, start_proxy):
    redis.kill()
    proxy = start_proxy(defaults={"documents": {"on_store_failure": "forward"}}, redis=redis.url)
    reply = proxy.post(CHAT, request(Api.CHAT, [user("?")]), {"Prefold-Documents": "refunds"})
    assert (reply.status_code, reply.headers["Prefold-Warnings"]) == (200, "documents_unchecked")


def test_a_hit_takes_two_round_trips_and_an_ordinary_request_none(redis, start_proxy, monkeypatch):
    monkeypatch.setattr("prefold_cache_keys.stores.PROBE_SECONDS", 600)
    monkeypatch.setattr("prefold.accounting.accountant.TICK_SECONDS", 600)
    question, headers = request(Api.CHAT, [user("?")]), {"Prefold-Documents": "a, b", "Prefold-Permissions": "c, d"}
    with closing(Background()) as background:
        relay = background.enter(Relay(redis))
        rule = {"name": "cached", "match": {"principal": "ann"}, "set": CACHING}
        proxy = start_proxy({"rules": [rule]}, redis=relay.url)
        wait_for(lambda: proxy.services.stores.watch.epoch)
        proxy.post(CHAT, question, headers | {"Prefold-Principal": "ann"})
        for sent, outcome, trips in [
            (headers | {"Prefold-Principal": "ann"}, "hit", 2),
            (headers, "bypass", 1),
            ({}, "bypass", 0),
        ]:
            relay.sent.clear()
            assert (proxy.post(CHAT, question, sent).headers["Prefold-Cache"], len(relay.sent)) == (outcome, trips)
        proxy.stop()


def test_an_acknowledged_revocation_survives_kill_9_of_the_proxy(start_process, start_proxy):
    proxy = start_process()
    proxy.admin("DELETE", "/prefold/documents/refunds").raise_for_status()
    proxy.stop()
    assert start_proxy().post(CHAT, request(Api.CHAT, [user("?")]), {"Prefold-Documents": "refunds"}).status_code == 403


def test_no_order_of_events_brings_a_stale_or_foreign_reply(redis, start_proxy, upstream):
    """Each answer carries a stamp: who asked what, and how often each thing it depends on had changed by then."""
    chance, numbers = random.Random(1), itertools.count()
    proxies = [start_proxy(defaults=CACHING, redis=redis.url) for _ in range(2)]
    changes = dict.fromkeys(["documents/a", "documents/b", "permissions/ann", "permissions/bo", "permissions/eu"], 0)
    hits = 0

    def change():
        route = chance.choice(list(changes))
        chance.choice(proxies).admin(
            "PUT", f"/prefold/{route}", json={"version": chance.choice("12")}
        ).raise_for_status()
        changes[route] = next(numbers) + 1

    def ask():
        nonlocal hits
        key, principal, document = chance.choice(["k1", "k1", "k2"]), chance.choice(["ann", "bo"]), chance.choice("aab")
        depends = [f"documents/{document}", f"permissions/{principal}", *["permissions/eu"] * (principal == "bo")]
        stamp, races = f"{key} {[(route, changes[route]) for route in depends]}", chance.random() < 0.15
        upstream.reply = lambda _: (races and change()) or {"text": stamp}
        headers = {"Authorization": f"Bearer {key}", "Prefold-Principal": principal, "Prefold-Documents": document}
        headers["Prefold-Permissions"] = "eu" if principal == "bo" else ""
        reply = chance.choice(proxies).post(CHAT, request(Api.CHAT, [user("?")]), headers)
        assert reply.json()["choices"][0]["message"]["content"] == stamp
        hits += reply.headers["Prefold-Cache"] == "hit"

    def evict():
        keys = [f"prefold:{{versions}}:{Label(facet, name).digest}" for facet, name in RECORDS]
        redis.client.delete(chance.choice([*keys, "prefold:{versions}"]))

    def restart():
        proxies.pop(chance.randrange(2)).stop()
        proxies.append(start_proxy(defaults=CACHING, redis=redis.url))

    for step in chance.choices([ask, change, evict, restart], [85, 6, 7, 2], k=300):
        step()
    assert hits > 30
