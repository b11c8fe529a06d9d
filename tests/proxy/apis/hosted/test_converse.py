"""The real boto3 calls Converse through the proxy, which holds the credentials."""

import json

import pytest
from aiohttp import web
from botocore.exceptions import ClientError

from prefold.apis.common.format import Fields
from prefold.apis.common.rawjson import members
from prefold.apis.replies.usage import Usage
from prefold.apis.routing.sniffing import api_of
from prefold.errors import Refusal
from prefold_policies.enforce.notices import WITHHELD_NOTICE
from tests.support import golden, wire
from tests.support.accounts import metric
from tests.support.clouds import AWS_KEY_ID, BINDING_BETA, KEY, Bedrock, holding
from tests.support.documents import SECRET, marked, revoking
from tests.support.manual import python_example
from tests.support.replies import converse_event, frame
from tests.support.shaping import Shaping
from tests.support.turns import bedrock_client
from tests.support.watching import REFUND_LIMIT, TOO_MUCH, assert_no_trace, relay, watcher

CLAUDE, NOVA, LLAMA = "global.anthropic.claude-opus-5-6", "us.amazon.nova-pro-v1:0", "meta.llama3-3-70b-instruct-v1:0"
HELLO = wire.request("converse", [wire.user("Hello.")])
POINT = {"cachePoint": {"type": "default"}}
CITED = {"citations": {"enabled": True}}


@pytest.fixture
def connect(start_proxy, upstream):
    """Returns a boto3 client, with the proxy as its attribute."""

    def start(budget=4000, **defaults):
        upstream.handler = Bedrock()
        proxy = start_proxy(holding(upstream.url, "aws", **defaults), budget=budget)
        (client := bedrock_client(proxy.url, KEY)).proxy = proxy
        return client

    return start


def long_run(system="You fix builds.", **fields):
    turns = wire.agent_run(30, signature="signed")
    return wire.request("converse", turns, system=system, tools=["write", "read"], **fields)


def test_the_recipe_in_the_manual_runs_as_written(connect, upstream, monkeypatch):
    monkeypatch.setenv("PREFOLD_KEY", KEY)
    exec(python_example("clients.md", "boto3", connect().proxy.url), names := {})
    assert names["reply"]["output"]["message"]["content"] == [{"text": "ok"}]
    assert AWS_KEY_ID in upstream.last.headers["Authorization"]
    assert KEY not in str(upstream.last.headers)


def test_an_unknown_prefold_key_is_refused_in_the_words_of_aws(connect):
    with pytest.raises(ClientError, match=r"UnrecognizedClientException.*belongs to no tenant"):
        bedrock_client(connect().proxy.url, KEY[:-1]).converse(modelId=CLAUDE, **HELLO)


def test_claudes_long_run_is_folded_marked_unbound_and_priced(connect, upstream):
    client, theirs = connect(), {"thinking": {"type": "adaptive"}, "anthropic_beta": ["theirs"]}
    upstream.handler.reply = {"usage": Usage(3000, cache_read=2000, cache_write=500, long_cache_write=100, output=50)}

    events = list(client.converse_stream(modelId=CLAUDE, **long_run(additionalModelRequestFields=theirs))["stream"])

    sent = upstream.last.json
    assert events[-1]["metadata"]["usage"]["inputTokens"] == 500
    assert len(sent["messages"]) < 30
    assert sent["messages"][-1]["content"][-1] == POINT
    assert sent["additionalModelRequestFields"] == {
        "thinking": {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "drop_block"}},
        "anthropic_beta": ["theirs", BINDING_BETA],
    }
    assert "anthropic-beta" not in upstream.last.headers
    cost = (500 * 4 + 2000 * 0.2 + 400 * 5 + 100 * 8 + 50 * 20) / 1e6
    assert metric(client.proxy, "cost_usd_total") == pytest.approx(cost)


@pytest.mark.parametrize(("model", "points"), [(NOVA, True), (LLAMA, False)])
def test_other_models_get_only_what_they_take(connect, upstream, model, points):
    system = f"Current time: 09:00:01\n{wire.prose(1200)}"
    connect().converse(modelId=model, **long_run(system))
    [sent] = upstream.requests
    assert "<prefold-ledger>" in sent.text
    assert [tool["toolSpec"]["name"] for tool in sent.json["toolConfig"]["tools"]] == ["read", "write"]
    assert "09:00:01" in json.dumps(sent.json["messages"][-1])
    assert ("cachePoint" in sent.text, "additionalModelRequestFields" in sent.json) == (points, False)


@pytest.mark.parametrize(
    "words", ["[cachePoint] is not permitted", "Cache point cannot be inserted", "invalid beta flag"]
)
def test_what_bedrock_refuses_of_ours_is_left_out(connect, upstream, words):
    async def strict(request, sent):
        refuses = ("anthropic_beta" if "beta" in words else "cachePoint") in sent.text
        return web.json_response({"message": words}, status=400) if refuses else await bedrock(request, sent)

    client = connect()
    bedrock, upstream.handler = upstream.handler, strict
    assert client.converse(modelId=CLAUDE, **long_run())["stopReason"] == "end_turn"
    assert len(upstream.requests) == 2
    assert "beta" not in words or upstream.last.text.count("signature") < upstream.requests[0].text.count("signature")


def test_a_count_is_of_the_folded_prompt_for_any_model(connect, upstream):
    client, request = connect(), long_run()
    request["messages"][-2]["content"][-1]["toolUse"]["input"] = {"invokeModel": {}}  # the other API's key
    for model in (CLAUDE, NOVA):
        assert client.count_tokens(modelId=model, input={"converse": request})["inputTokens"] == 7
        assert len(upstream.last.json["input"]["converse"]["messages"]) < 30


def test_a_repeat_is_answered_from_the_cache_though_each_signature_differs(connect, upstream):
    client = connect(response_cache={"enabled": True})
    first, second = (list(client.converse_stream(modelId=CLAUDE, **HELLO)["stream"]) for _ in range(2))
    assert (first, len(upstream.requests)) == (second, 1)


def test_a_tenant_cannot_choose_the_account(connect, upstream):
    client, fields = connect(), {"user_profile_id": "theirs", "top_k": 5}
    client.converse(modelId=CLAUDE, projectIdentifier="theirs", additionalModelRequestFields=fields, **HELLO)
    assert upstream.last.json == HELLO | {"additionalModelRequestFields": {"top_k": 5}}
    body = json.dumps({"anthropic_version": "1", "messages": [{"role": "user", "content": "Hello."}]})
    client.invoke_model(modelId=CLAUDE, projectIdentifier="theirs", body=body)
    assert "theirs" not in str(upstream.last.headers)


def test_a_stored_prompt_gets_the_instructions_in_its_first_message(connect, upstream):
    prompt = "arn:aws:bedrock:eu-west-3:123456789012:prompt/ABCDE12345:1"
    reply = connect(instructions="Be brief.").converse(modelId=prompt, **HELLO)
    assert upstream.last.json == {
        "messages": [{"role": "user", "content": [{"text": "Be brief."}, {"text": "Hello."}]}]
    }
    assert "budget_not_enforced" in reply["ResponseMetadata"]["HTTPHeaders"]["prefold-warnings"]
    with pytest.raises(ClientError, match="forbids stored prompts"):
        connect(provider_storage={"server_history": "forbid"}).converse(modelId=prompt, **HELLO)


def test_revoked_documents_leave_with_their_citations(connect, upstream):
    def document(name, source, **more):
        return {"document": {"format": "txt", "name": name, "source": source, **more}}

    def citation(title, number, text):
        return {
            "title": title,
            "sourceContent": [{"text": text}],
            "location": {"documentChar": {"documentIndex": number}},
        }

    client, kept = connect(documents={"native_ids": True}), citation("faq", 1, "Open at 9.")
    revoking(client.proxy)
    client.proxy.admin("DELETE", "/prefold/documents/scan")
    documents = [document("scan", {"bytes": SECRET.encode()}), document("faq", {"text": "Open at 9."}, **CITED)]
    cited = {"content": [{"text": "At nine."}], "citations": [citation("scan", 0, SECRET), kept]}
    result = {"toolResult": {"toolUseId": "c", "content": [{"json": {"found": marked()}}]}}
    turns = [
        {"role": "user", "content": [*documents, {"text": "When?"}]},
        {
            "role": "assistant",
            "content": [{"citationsContent": cited}, {"toolUse": {"toolUseId": "c", "name": "find", "input": {}}}],
        },
        {"role": "user", "content": [result]},
    ]

    client.converse(modelId=NOVA, messages=turns)

    opening, _, last = (message["content"] for message in upstream.last.json["messages"])
    assert opening[0]["document"]["name"].startswith("withheld")
    assert opening[1:] == [documents[1], {"text": "When?"}]
    assert WITHHELD_NOTICE in last[0]["toolResult"]["content"][0]["text"]
    assert not [text for text in (SECRET, "WkVCUk", "scan") if text in upstream.last.text]


def test_a_clients_cache_points_stay_and_count(upstream):
    hour, request = {"cachePoint": {"type": "default", "ttl": "1h"}}, long_run(wire.prose(1500))
    tools = request["toolConfig"]["tools"]
    tools.insert(1, hour)
    request["messages"][-3]["content"].append(hour)
    sent = Shaping(6000).send("converse", request)
    assert sent["toolConfig"]["tools"] == tools, "sorting would move the point"
    assert json.dumps(sent).count("cachePoint") == 4
    assert (sent["system"][-1], sent["messages"][-1]["content"][-1]) == (hour, POINT), "the longer lifetime comes first"


def test_text_under_a_guardrail_is_not_moved_out_of_it():
    request = HELLO | {"system": [{"guardContent": {"text": {"text": "<prefold-volatile>Found text."}}}]}
    assert Shaping().send("converse", request) == request


def test_model_fields_count_against_the_budget(connect):
    tools = {"tools": [{"name": "computer", "description": wire.prose(5000)}]}
    with pytest.raises(ClientError, match=r"ValidationException.*prompt is too long"):
        connect().converse(modelId=CLAUDE, additionalModelRequestFields=tools, **HELLO)


@pytest.mark.parametrize("name", ["agent", "chinese"])
def test_a_ledger_is_the_same_as_on_messages(name):
    assert golden.written(name, "converse") == golden.written(name, "messages")


@pytest.mark.parametrize("api", ["chat", "messages", "converse"])
@pytest.mark.parametrize("turns", [[wire.user('Say "content": [{"text": "hi"}].')], wire.agent_run(1)])
def test_a_logged_body_is_told_from_the_other_apis_with_messages(api, turns):
    assert api_of(Fields(members(json.dumps(wire.request(api, turns, system="Help.")).encode())), "") == api


def starts(index, name, **more):
    return converse_event("contentBlockStart", contentBlockIndex=index, start={"toolUse": {"name": name, **more}})


def adds(index, **piece):
    return converse_event("contentBlockDelta", contentBlockIndex=index, delta={"toolUse": piece})


def stops(index):
    return converse_event("contentBlockStop", contentBlockIndex=index)


BIG = TOO_MUCH[2]


@pytest.mark.parametrize(
    "events",
    [
        [adds(0, name="issue_refund", input=BIG)],
        [starts(0, "find_order"), adds(0, name="issue_refund", input=BIG)],
        [starts(0, "issue_"), starts(0, "refund"), adds(0, input=BIG)],
        [starts(0, "issue_refund"), stops(0), adds(0, input=BIG)],
        [starts(0, "issue_refund"), adds("0", input=BIG)],
        [frame(b"{}", event_type="messageStart", **{"event-type": "contentBlockStart"})],
    ],
    ids=["no start", "renamed", "name in two parts", "after its end", "index as text", "two types"],
)
def test_a_stream_that_clients_could_read_otherwise_is_stopped(events):
    with pytest.raises(Refusal) as refused:
        relay(watcher("converse", REFUND_LIMIT), events)
    assert refused.value.code == "unreadable_reply"


@pytest.mark.parametrize(
    "events",
    [
        [starts(0, "find_order"), starts(1, "issue_refund"), adds(1, input=BIG), adds(0, input="{}"), stops(1)],
        [starts(0, "issue_refund", input=json.loads(BIG)), stops(0)],
        [
            starts(0, "issue_refund"),
            adds(0, input='{"amount":1}'),
            converse_event("messageStop", stopReason="max_tokens"),
        ],
    ],
    ids=["interleaved", "arguments at the start", "cut off"],
)
def test_an_unusual_stream_is_still_checked(events):
    watching = watcher("converse", REFUND_LIMIT)
    assert_no_trace(relay(watching, events))
    assert watching.blocked == ["issue_refund"]
