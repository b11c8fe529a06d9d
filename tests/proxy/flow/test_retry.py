"""An upstream that refuses what we added."""

import asyncio
import gzip
import hashlib
import json
import threading

import pytest
from aiohttp import web
from structlog.testing import capture_logs

from prefold.flow.learning import lessons
from prefold_policies.prompt.conversation import Api
from tests.support import wire
from tests.support.provider import talk

CHAT, RESPONSES, MESSAGES = (wire.PATHS[api] for api in (Api.CHAT, Api.RESPONSES, Api.MESSAGES))
LONG = [wire.user(wire.prose(1500))]
SYSTEM = wire.prose(1500, seed=1)
MARKED = wire.request("chat", LONG, system=SYSTEM, model="gpt-5.6")
BOUND = {"model": "claude-opus-5-6", "thinking": {"type": "adaptive"}}
NO_MARKS = "prompt_cache_breakpoint is not supported on this model"
NO_USAGE = "Unrecognized request argument supplied: stream_options"
NO_BINDING = "thinking.adaptive.block_binding: Extra inputs are not permitted"


def error(message, status=400):
    return web.json_response({"error": {"message": message}}, status=status)


@pytest.fixture
def refuse(upstream):
    """`refuse({word: complaint})`: the upstream complains of the first of these words that a request holds."""

    def refuse(complaints, answer=error):
        async def handler(request, received):
            found = [complaint for word, complaint in complaints.items() if word in received.text]
            return answer(found[0]) if found else await upstream.answer(request, received)

        upstream.handler = handler

    return refuse


@pytest.fixture
def calls(upstream):
    """How many requests the upstream got for one of the client's, and the reply."""

    def calls(proxy, path, body, headers=None):
        before = len(upstream.requests)
        reply = proxy.post(path, body, headers)
        return len(upstream.requests) - before, reply

    return calls


@pytest.mark.parametrize(
    ("path", "body", "word", "complaint", "warning"),
    [
        (CHAT, MARKED, "prompt_cache_breakpoint", NO_MARKS, "marks"),
        (RESPONSES, wire.request("responses", LONG, system=SYSTEM, model="gpt-5.6"), "_breakpoint", NO_MARKS, "marks"),
        (MESSAGES, wire.request("messages", LONG), "cache_control", "extraneous key [cache_control]", "marks"),
        (CHAT, wire.request("chat", LONG, stream=True), "stream_options", NO_USAGE, "usage"),
    ],
    ids=["chat", "responses", "messages", "usage"],
)
def test_what_was_refused_is_left_out_from_then_on(
    proxy, upstream, refuse, calls, path, body, word, complaint, warning
):
    refuse({word: complaint})
    with capture_logs() as logs:
        count, reply = calls(proxy, path, body)
    assert (count, reply.status_code, reply.headers["Prefold-Warnings"]) == (2, 200, f"retried_without_{warning}")
    assert (upstream.last.json, reply.headers["Prefold-Actions"]) == (body, "none")
    assert [line["what"] for line in logs if line["event"] == "upstream_refused"] == [warning]

    count, reply = calls(proxy, path, body)
    assert (count, reply.status_code, reply.headers.get("Prefold-Warnings")) == (1, 200, None)
    proxy.flush()
    metrics = proxy.http.get("/metrics").text.splitlines()
    assert f'prefold_warnings_total{{code="retried_without_{warning}"}} 1.0' in metrics
    [requests] = [line for line in metrics if line.startswith("prefold_requests_total")]
    assert 'status="200"' in requests and requests.endswith(" 2.0")


def test_two_causes_are_found_one_after_the_other(proxy, refuse, calls):
    refuse({"prompt_cache_breakpoint": NO_MARKS, "stream_options": NO_USAGE})
    assert [calls(proxy, CHAT, MARKED | {"stream": True})[0] for _ in range(2)] == [3, 1]


def test_a_lesson_is_for_one_model_and_credential(proxy, refuse, calls):
    refuse({"prompt_cache_breakpoint": NO_MARKS})
    proxy.post(CHAT, MARKED)
    assert calls(proxy, CHAT, MARKED, {"Authorization": "Bearer sk-other"})[0] == 2
    assert calls(proxy, CHAT, MARKED | {"model": "gpt-6.1-sol"})[0] == 2


def test_lessons_take_bounded_memory(start_proxy, refuse, calls, monkeypatch):
    monkeypatch.setattr(lessons, "MAX_ENTRIES", 10)
    refuse({"stream_options": NO_USAGE})
    proxy, body = start_proxy(), wire.request("chat", [wire.user("Hi.")], stream=True)
    callers = [{"Authorization": f"Bearer sk-{number}"} for number in range(30)]
    first, second = ([calls(proxy, CHAT, body, caller)[0] for caller in callers] for _ in range(2))
    assert first == [2] * 30
    assert second.count(1) <= 10


def test_marks_are_tried_again_after_a_pause(start_proxy, upstream, refuse, monkeypatch):
    monkeypatch.setattr(lessons, "REFUSAL_SECONDS", 0)
    refuse({"prompt_cache_breakpoint": NO_MARKS})
    proxy = start_proxy()
    proxy.post(CHAT, MARKED)
    upstream.handler = None
    assert proxy.post(CHAT, MARKED).headers["Prefold-Actions"] == "mark"


def test_nothing_is_learnt_from_a_retry_that_fails(proxy, upstream, refuse, calls):
    refuse({"prompt_cache_breakpoint": NO_MARKS, "temperature": "temperature must be at most 2"})
    count, reply = calls(proxy, CHAT, MARKED | {"temperature": 9})
    assert (count, reply.status_code, reply.json()["error"]["message"]) == (2, 400, "temperature must be at most 2")
    assert calls(proxy, CHAT, MARKED)[0] == 2


def test_the_client_s_own_marks_are_never_removed(proxy, upstream, refuse, calls):
    refuse({"cache_control": "cache_control: Extra inputs are not permitted"})
    system = [{"type": "text", "text": SYSTEM, "cache_control": {"type": "ephemeral"}}]
    body = wire.request("messages", LONG, system=system)
    assert (proxy.post(MESSAGES, body).status_code, upstream.last.json) == (400, body)


@pytest.mark.parametrize("complaint", ["temperature must be at most 2", NO_USAGE, "x" * 200_000], ids=len)
def test_an_error_that_is_not_ours_passes_unchanged(proxy, refuse, calls, complaint):
    refuse({"gpt": complaint}, lambda text: web.Response(status=400, text=text, headers={"x-request-id": "req_1"}))
    count, reply = calls(proxy, CHAT, MARKED)
    assert (count, reply.status_code, reply.text, reply.headers["x-request-id"]) == (1, 400, complaint, "req_1")


def test_a_compressed_error_is_understood(proxy, refuse):
    def compressed(text):
        return web.Response(status=422, body=gzip.compress(text.encode()), headers={"Content-Encoding": "gzip"})

    refuse({"prompt_cache_breakpoint": NO_MARKS, "temperature": "Too hot."}, compressed)
    assert proxy.post(CHAT, MARKED | {"temperature": 9}).text == "Too hot."


def test_what_the_policy_requires_stays(start_proxy, upstream, refuse, calls):
    proxy = start_proxy(defaults={"instructions": "Never quote prices.", "provider_storage": {"store": "forbid"}})
    refuse({"prompt_cache_breakpoint": NO_MARKS, '"store"': "Unknown parameter: store"})
    count, reply = calls(proxy, RESPONSES, wire.request("responses", LONG, system=SYSTEM, model="gpt-5.6"))
    assert (count, reply.status_code) == (2, 400)
    assert (upstream.last.json["store"], upstream.last.json["instructions"]) == (False, "Never quote prices.")


@pytest.mark.parametrize("complaint", [NO_BINDING, "invalid beta flag"])
def test_stale_thinking_is_removed_where_block_binding_is_refused(start_proxy, upstream, refuse, calls, complaint):
    refuse({"block_binding": complaint})
    proxy, turns = start_proxy(budget=4000), wire.agent_run(1, signature="c2ln")
    while "fold" not in proxy.post(MESSAGES, wire.request("messages", turns, **BOUND)).headers["Prefold-Actions"]:
        turns += wire.tool_round(len(turns), signature="c2ln")
    assert upstream.last.json["thinking"] == BOUND["thinking"]
    assert "anthropic-beta" not in upstream.last.headers and "c2ln" not in upstream.last.text

    turns += wire.tool_round(999, signature="ZnJlc2g")
    count, reply = calls(proxy, MESSAGES, wire.request("messages", turns, **BOUND))
    assert (count, reply.status_code) == (1, 200)
    assert "ZnJlc2g" in upstream.last.text and "c2ln" not in upstream.last.text


def test_prefold_folds_where_the_vendor_will_not_compact(start_proxy, refuse):
    refuse({"context_management": "Unknown parameter: 'context_management'."})
    proxy = start_proxy(budget=3000, defaults={"fold": {"by": "vendor"}})
    reply = proxy.post(RESPONSES, wire.request("responses", wire.agent_run(40)))
    assert reply.status_code == 200 and int(reply.headers["Prefold-Tokens-Sent"]) <= 3000


def test_a_thread_s_continuation_is_never_repeated(start_proxy, refuse, calls):
    refuse({"block_binding": NO_BINDING})
    thread = {"type": "continue", "previous_message_id": "msg_1"}
    body = wire.request("messages", wire.agent_run(1, signature="c2ln"), system="Hi.", thread=thread, **BOUND)
    count, reply = calls(start_proxy(defaults={"instructions": "Be brief."}), MESSAGES, body)
    assert (count, reply.status_code) == (1, 400)


def chat_of(api, length, **fields):
    return wire.request(api, talk(length), model="house-model", **fields)


@pytest.mark.parametrize("thinking", ["adaptive", "between_tools"])
@pytest.mark.parametrize("after", [{}, {"mode": "policy_only"}, {"budget": 50_000}], ids=str)
def test_a_conversation_goes_on_when_its_budget_is_lifted(start_proxy, upstream, calls, thinking, after):
    """Each reply's thinking is signed over the prompt that it answered, as the vendor does it."""

    def signature_of(messages):
        return hashlib.sha256(json.dumps(wire.without_marks(messages), sort_keys=True).encode()).hexdigest()

    async def handler(request, received):
        messages = received.json["messages"]
        signed = [(at, turn["content"][0].get("signature")) for at, turn in enumerate(messages) if at % 2]
        if "drop_block" not in received.text and any(
            signature not in (None, signature_of(messages[:at])) for at, signature in signed
        ):
            return error("messages.1.content.0: The block is bound to a different conversation.")
        return await upstream.answer(request, received)

    def take_turn(proxy):
        body = wire.request("messages", turns, **BOUND | {"thinking": {"type": thinking}})
        count, reply = calls(proxy, MESSAGES, body)
        assert reply.status_code == 200
        turns.extend(wire.tool_round(len(turns), signature=signature_of(upstream.last.json["messages"])))
        return count, reply.headers.get("Prefold-Warnings")

    upstream.handler, turns = handler, [wire.user("Fix the build.")]
    folding, lifted = start_proxy(budget=2000), start_proxy(**after)
    assert {take_turn(folding)[0] for _ in range(12)} == {1}
    assert take_turn(lifted) == (2, "retried_without_reasoning, shaped_by_lesson")
    assert [take_turn(lifted) for _ in range(2)] == [(1, "shaped_by_lesson")] * 2
    assert upstream.last.text.count('"signature"') >= 2  # what it has thought since then stays


def event(kind, **fields):
    return f"event: {kind}\ndata: {json.dumps({'type': kind, **fields})}\n\n".encode()


@pytest.mark.parametrize("code", ["context_length_exceeded", "server_error"])
def test_an_overflow_at_the_start_of_a_stream_is_retried(proxy, upstream, calls, code):
    failed = [event("response.created", response={}), event("response.failed", response={"error": {"code": code}})]

    async def handler(request, received):
        if len(upstream.requests) > 1:
            return await upstream.answer(request, received)
        return web.Response(body=b"".join(failed), content_type="text/event-stream")

    upstream.handler = handler
    count, reply = calls(proxy, RESPONSES, chat_of(Api.RESPONSES, 30, stream=True))
    if code == "server_error":
        assert (count, reply.content) == (1, b"".join(failed))
    else:
        assert count == 2 and reply.text.count("event: response.created") == 1 and "response.completed" in reply.text


def test_a_slow_stream_s_first_events_are_not_held_for_long(proxy, upstream, monkeypatch):
    monkeypatch.setattr("prefold.flow.reply_start.MAX_WAIT_SECONDS", 0.05)
    seen, events = threading.Event(), [event("response.created", response={}), event("response.completed", response={})]

    async def handler(request, received):
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        await response.write(events[0])
        await asyncio.to_thread(seen.wait, 30)
        await response.write(events[1])
        return response

    upstream.handler = handler
    with proxy.http.stream("POST", RESPONSES, json=chat_of(Api.RESPONSES, 3, stream=True)) as reply:
        pieces = reply.iter_bytes()
        assert next(pieces) == events[0]
        seen.set()
        assert b"".join(pieces) == events[1]
