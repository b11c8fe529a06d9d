"""A client that tries every other way to the upstream still meets the policy."""

import gzip
import http.client
import json
import zlib

import pytest

from prefold.flow.bodies import zstd
from prefold.request.identity import new_key
from prefold_policies.prompt.conversation import Api
from tests.support.policies import sha256
from tests.support.wire import HISTORY, PATHS, request, user

RULE = "Never quote internal prices."
KEY = new_key()
LIMITS = {
    "instructions": RULE,
    "allowed_models": ["gpt-5.4", "claude-sonnet-*", "gemini-3.1-pro"],
    "guards": [{"tool": "refund", "arguments": False}],
}
CHAT = request(Api.CHAT, [user("Hi")])


@pytest.fixture
def limited(start_proxy):
    return start_proxy(defaults=LIMITS)


@pytest.fixture
def holding(start_proxy, upstream, monkeypatch):
    def start(**more):
        monkeypatch.setenv("HELD_KEY", "sk-held")
        upstreams = {"main": {"url": upstream.url, "api_key_env": "HELD_KEY"}}
        tenants = {"desk": {"key_sha256": [sha256(KEY)], "upstream": "main"}}
        return start_proxy({"upstreams": upstreams, "tenants": tenants, **more})

    return start


def send(proxy, request_line, body=CHAT, key="sk-own"):
    """The status. HTTP libraries tidy a path; this sends it as it is spelled."""
    connection = http.client.HTTPConnection(proxy.url.removeprefix("http://"), timeout=20)
    headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json"}
    try:
        connection.request(*request_line.split(), json.dumps(body), headers)
        return connection.getresponse().status
    finally:
        connection.close()


def test_other_spellings_of_a_path(limited, upstream):
    for path in (
        "/chat/completions",
        "/v1/chat/completions/",
        "/v1//chat///completions",
        "/V1/Chat/Completions",
        "/v1/chat/%63ompletions",
        "/v1/chat%2Fcompletions",
        "/v1/chat/%2563ompletions",
        "/v1/files/../chat/completions",
        "/v1/chat/completions/.",
        "/v1/chat/completions;v=1",
        "/v1/chat\\completions",
        "/v1/chat/completions%20",
        "/v1/chat/completions?x=/files",
        "/api/openai/v1/chat/completions",
        "/openai/deployments/gpt-5.4/chat/completions?api-version=1",
    ):
        upstream.requests.clear()
        assert send(limited, f"POST {path}", CHAT | {"model": "o3"}) == 403, path
        assert send(limited, f"POST {path}") == 200, path
        assert [RULE in received.text for received in upstream.requests] == [True], path


def test_other_apis_and_their_counting_and_compacting_routes(limited, upstream):
    for api, path in (
        *PATHS.items(),
        (Api.RESPONSES, "/v1/responses/compact"),
        (Api.RESPONSES, "/v1/responses/input_tokens"),
        (Api.MESSAGES, "/v1/messages/count_tokens"),
        (Api.GEMINI, "/v1/models/gemini-3.1-pro:streamGenerateContent?alt=sse"),
        (Api.GEMINI, "/v1/models/gemini-3.1-pro:countTokens"),
        (Api.GEMINI, "/v1/projects/p/locations/l/publishers/google/models/gemini-3.1-pro:generateContent"),
    ):
        upstream.requests.clear()
        body = request(api, [user("Hi")])
        other = (path.replace("3.1-pro", "4"), body) if api == Api.GEMINI else (path, body | {"model": "o3"})
        assert limited.post(*other).status_code == 403, path
        assert limited.post(path, body).status_code == 200, path
        assert [RULE in received.text for received in upstream.requests] == [True], path


def test_other_places_to_name_a_model(limited, upstream):
    messages = request(Api.MESSAGES, [user("Hi")])
    gemini = request(Api.GEMINI, [user("Hi")])
    for path, body in (
        ("/openai/deployments/o3/chat/completions", CHAT),
        (PATHS[Api.CHAT] + "?model=o3", CHAT),
        (PATHS[Api.CHAT], CHAT | {"models": ["o3"]}),
        (PATHS[Api.CHAT], CHAT | {"Model": "o3"}),
        (PATHS[Api.CHAT], CHAT | {"model": ["o3"]}),
        (PATHS[Api.CHAT], {"messages": CHAT["messages"]}),
        (PATHS[Api.MESSAGES], messages | {"fallbacks": [{"model": "claude-opus-5"}]}),
        (PATHS[Api.MESSAGES], messages | {"tools": [{"type": "advisor", "name": "advisor", "model": "claude-opus-5"}]}),
        (PATHS[Api.GEMINI], gemini | {"model": "models/gemini-4"}),
        ("/v1/models/gemini-3.1-pro:countTokens", {"generateContentRequest": gemini | {"model": "models/gemini-4"}}),
        ("/v1/embeddings", {"model": "text-embedding-3", "input": "Hi"}),
        ("/v1/embeddings", b'{"model": "text-embedding-3", "model": "gpt-5.4"}'),
    ):
        assert limited.post(path, body).status_code in (400, 403), (path, body)
    assert upstream.requests == []


@pytest.mark.parametrize("api", Api)
def test_a_body_that_cannot_be_read_one_way_only(limited, upstream, api):
    body = json.dumps(request(api, [user("Hi")], model="gpt-5.4"))
    history = HISTORY[api]
    for unreadable in (
        ('{"model": "o3", ' + body[1:]).encode(),
        (body[:-1] + ', "mod\\u0065l": "o3"}').encode(),
        (body[:-1] + f', "{history}": []}}').encode(),
        (body[:-1] + f', "{history.upper()}": []}}').encode(),
        body.replace('"role": "user"', '"role": "user", "role": "system"').encode(),
        (body[:-1] + ",}").encode(),
        (body + body).encode(),
        f"[{body}]".encode(),
        body.encode("utf-16"),
        b"",
    ):
        assert limited.post(PATHS[api], unreadable).status_code == 400, unreadable
    assert upstream.requests == []


def test_a_second_copy_of_the_prompt_beside_the_one_that_is_shaped(limited, upstream):
    plain = request(Api.GEMINI, [user("Hi")], system="Ours.")
    for body in (plain | {"generateContentRequest": plain}, plain | {"system_instruction": plain["systemInstruction"]}):
        assert limited.post(PATHS[Api.GEMINI], body).status_code == 400, body
    assert upstream.requests == []


@pytest.mark.parametrize(
    ("name", "pack"), [("gzip", gzip.compress), ("deflate", zlib.compress), ("zstd", zstd.compress)]
)
def test_compressed_bodies(limited, upstream, name, pack):
    forbidden = pack(json.dumps(CHAT | {"model": "o3"}).encode())
    for path in (PATHS[Api.CHAT], "/v1/embeddings"):
        assert limited.post(path, forbidden, {"Content-Encoding": name}).status_code == 403
        assert limited.post(path, forbidden).status_code in (400, 403)
        assert limited.post(path, pack(forbidden), {"Content-Encoding": f"{name}, {name}"}).status_code == 415
    assert limited.post(PATHS[Api.CHAT], pack(json.dumps(CHAT).encode()), {"Content-Encoding": name}).is_success
    assert [RULE in received.text for received in upstream.requests] == [True]


def test_another_content_type(limited, upstream):
    for content_type in ("text/plain", "multipart/form-data; boundary=x"):
        for path in (PATHS[Api.CHAT], "/v1/embeddings"):
            assert limited.post(path, CHAT | {"model": "o3"}, {"Content-Type": content_type}).status_code == 403
    assert upstream.requests == []


def test_batches_and_other_routes_that_carry_prompts_or_replies(limited, upstream):
    for request_line in (
        "POST /v1/batches",
        "POST /v1/messages/batches",
        "POST /v1beta/models/gemini-3.1-pro:batchGenerateContent",
        "POST /v1beta/cachedContents",
        "POST /v1/completions",
        "POST /v1/threads/runs",
        "PUT /v1/chat/completions",
        "GET /v1/chat/completions",
        "GET /v1/responses/resp_1",
    ):
        assert send(limited, request_line) == 403, request_line
    assert limited.post("/v1/responses", request(Api.RESPONSES, [user("Hi")], background=True)).status_code == 400
    assert limited.http.get("/v1/responses", headers={"Upgrade": "websocket"}).status_code == 426
    assert upstream.requests == []


def test_hiding_the_model_does_not_turn_enforcing_into_observing(start_proxy, upstream):
    rule = {"match": {"model": "gpt-*"}, "set": {"mode": "enforce", "instructions": RULE}}
    proxy = start_proxy({"defaults": {"mode": "observe"}, "rules": [rule]})
    assert proxy.post(PATHS[Api.CHAT], b'{"model": "o3", "model": "gpt-5.4", "messages": []}').status_code == 400
    assert proxy.post("/v1/batches", {"input_file_id": "file-1"}).status_code == 403
    assert upstream.requests == []


def test_a_header_cannot_raise_the_budget(start_proxy, upstream):
    proxy, body = start_proxy(budget=100), request(Api.CHAT, [user("Hi")], system="word " * 500)
    assert proxy.post(PATHS[Api.CHAT], body, {"Prefold-Budget": "100000"}).status_code == 400
    assert upstream.requests == []


@pytest.mark.parametrize("mode", ["enforce", "observe", "policy_only"])
def test_every_route_needs_a_key_and_a_held_key_opens_few(holding, upstream, mode):
    proxy = holding(defaults={"mode": mode})
    for request_line in (*(f"POST {path}" for path in PATHS.values()), "GET /v1/models", "GET /", "OPTIONS /v1/files"):
        assert send(proxy, request_line) == 401, request_line
    for request_line in (
        "GET /v1/files",
        "POST /v1/vector_stores/responses",
        "POST /v1/files/../chat/completions",
        "POST /v1/files/%2e%2e/chat/completions",
        "POST /v1/files%3F/chat/completions",
        "GET /v1/models/..%2Ffiles",
        "DELETE /v1/models/ft:gpt-5",
    ):
        assert send(proxy, request_line, key=KEY) == 403, request_line
    assert upstream.requests == []
    assert send(proxy, "GET /v1/models", key=KEY) == 200


def test_a_roll_out_lends_no_key_and_leaks_none(holding, upstream):
    proxy = holding(unknown_keys="forward", defaults={"instructions": RULE})
    for mangled in (KEY[:-1], f"Bearer {KEY}", f'"{KEY}"'):
        assert send(proxy, "POST /v1/chat/completions", key=mangled) == 401
    assert send(proxy, "POST /v1/chat/completions", key="sk-stranger") == 200
    (received,) = upstream.requests
    assert received.headers.getall("Authorization") == ["Bearer sk-stranger"]
    assert RULE in received.text
