"""Which calls are admitted, and where they go. Nothing here opens a connection."""

import pytest
from msgspec.structs import replace

from prefold.apis.routing.paths import route_of
from prefold.errors import Refusal
from prefold.request.access import admit, destination_of
from prefold.request.call import resolve
from prefold.request.caller import Caller, Destination
from prefold.request.report import Report
from prefold_policies.policy.policy import Policy
from prefold_policies.policy.schema import validated
from prefold_policies.prompt.conversation import Api

CHAT = "POST /v1/chat/completions"
RESPONSES = "POST /v1/responses"
MESSAGES = "POST /v1/messages"
GEMINI = "POST /v1beta/models/gemini-4:generateContent"
AZURE = "POST /openai/deployments/prod/chat/completions"
ANYONE = Caller("default", "")
MEMBER = Caller("desk", "", known=True, shows_prefold_key=True)
GUARDS = [{"tool": "refund", "arguments": False}]


def with_upstreams(upstreams, **document):
    tenants = {"desk": {"key_sha256": [], "upstream": list(upstreams)}}
    keys = {name: f"sk-{name}" for name, upstream in upstreams.items() if "api_key_env" in upstream}
    return Policy(validated({"upstreams": upstreams, "tenants": tenants, **document}), {}, keys)


def held(name, **fields):
    return {name: {"url": f"http://{name}.invalid", "api_key_env": "KEY", **fields}}


def outcome(policy, request, model="", caller=MEMBER, default_upstream=None):
    """A Destination, or the code of the refusal."""
    route = route_of(*request.split(" ", 1))
    api = route.api or Api.CHAT
    try:
        call = resolve(policy, caller, route, api, model)
        admit(replace(call, observed=False), Report())
        return destination_of(call, default_upstream)
    except Refusal as refusal:
        return refusal.code


def verdict(document, request, model="", caller=ANYONE):
    result = outcome(Policy(validated(document)), request, model, caller, "http://a.invalid")
    return "admitted" if isinstance(result, Destination) else result


def test_each_api_goes_to_its_vendor_unless_an_upstream_is_given():
    policy = Policy(validated({}))
    assert [outcome(policy, request, caller=ANYONE) for request in (CHAT, RESPONSES, MESSAGES, GEMINI)] == [
        Destination("https://api.openai.com"),
        Destination("https://api.openai.com"),
        Destination("https://api.anthropic.com"),
        Destination("https://generativelanguage.googleapis.com"),
    ]
    assert outcome(policy, MESSAGES, "m", ANYONE, "http://a.invalid") == Destination("http://a.invalid")


def test_a_held_key_goes_in_the_header_that_the_upstream_reads():
    policy = with_upstreams(held("a"))
    assert [outcome(policy, request).held_key for request in (CHAT, MESSAGES, GEMINI, AZURE)] == [
        ("authorization", "Bearer sk-a"),
        ("x-api-key", "sk-a"),
        ("x-goog-api-key", "sk-a"),
        ("api-key", "sk-a"),
    ]
    assert outcome(with_upstreams(held("a.openai.azure")), "POST /openai/v1/responses").held_key[0] == "api-key"
    assert outcome(with_upstreams(held("a", api_key_header="authorization")), GEMINI).held_key[1] == "Bearer sk-a"


def test_the_first_upstream_that_serves_the_api_and_the_model_is_chosen():
    policy = with_upstreams(
        held("claude", apis="messages") | held("mini", models="*-mini", apis="responses") | held("gpt", models="gpt-*"),
        models={"prod": {"like": "gpt-5.6"}},
    )
    calls = [(MESSAGES, "gpt-5"), (RESPONSES, "gpt-5-mini"), (CHAT, "gpt-5-mini"), (AZURE, ""), ("GET /v1/models", "")]
    assert [outcome(policy, *call).base_url[7:-8] for call in calls] == ["claude", "mini", "gpt", "gpt", "mini"]
    assert outcome(policy, GEMINI, default_upstream="http://a.invalid") == "no_upstream"
    assert policy.needs_model


def test_an_unknown_key_never_gets_a_held_one():
    policy = with_upstreams(held("a"), unknown_keys="forward")
    assert outcome(policy, CHAT, "m", ANYONE, "http://b.invalid") == Destination("http://b.invalid")


def test_a_prefold_key_is_never_passed_on():
    keyless = with_upstreams({"local": {"url": "http://local.invalid"}})
    assert outcome(keyless, CHAT).held_key == ("authorization", "Bearer none")
    assert outcome(keyless, CHAT, caller=Caller("desk", "", known=True)) == Destination("http://local.invalid")
    assert outcome(with_upstreams({}), CHAT, default_upstream="http://a.invalid").held_key[1] == "Bearer none"
    assert outcome(with_upstreams({}), CHAT) == "provider_key_required"


@pytest.mark.parametrize(
    "request_line",
    [
        "POST /chat/completions",
        "POST //v1/chat/completions/",
        "POST /v1/responses/compact",
        "POST /v1/responses/input_tokens",
        "POST /v1/messages/count_tokens",
        "POST /openai/responses",
        "POST /v1beta/openai/chat/completions",
        "POST /v1/models/gemini-3.8-flash%3AstreamGenerateContent",
        "POST /v1/projects/p-1/locations/eu/publishers/google/models/gemini-4:countTokens",
        "GET /v1/models",
        "GET /v1/models/ft:gpt-5:org::1",
        "GET /v1/models/Qwen%2FQwen3",
    ],
)
def test_a_held_key_opens_the_inference_routes(request_line):
    assert outcome(with_upstreams(held("a")), request_line).held_key


@pytest.mark.parametrize(
    "request_line",
    [
        "GET /v1/files",
        "POST /v1/embeddings",
        "GET /v1/responses/resp_1",
        "GET /v1/chat/completions",
        "DELETE /v1/models/ft:gpt-5",
        "POST /v1/vector_stores/responses",
        "POST /v1/threads/t/v1/messages",
        "GET /v1/organization/projects/v1/models",
        "POST /v1/files/../chat/completions",
        "POST /v1/files/%2e%2e/chat/completions",
        "POST /v1/files%2f..%2fchat/completions",
        "POST /v1/files/%252e%252e/chat/completions",
        "POST /v1/files\\..\\chat/completions",
        "POST /v1/files%3f/chat/completions",
        "POST /v1;/chat/completions",
        "POST /openai/deployments/a%2fchat%2fcompletions",
        "POST /openai/deployments/../chat/completions",
        "GET /v1/models/..%2ffiles",
        "GET /v1/files/x/../../models",
    ],
)
def test_a_held_key_opens_no_other_route_in_any_mode(request_line):
    assert outcome(with_upstreams(held("a"), defaults={"mode": "observe"}), request_line) == "route_not_allowed"


def test_the_policy_can_open_more_routes_but_not_their_neighbours():
    policy = with_upstreams(held("a"), defaults={"open_routes": ["/v1/files*", "/v1/batches/"], "guards": GUARDS})
    for request in ("GET /v1/files/file-1/content", "POST /v1/batches"):
        assert outcome(policy, request).held_key
    for path in ("/v1/batches/b", "/v1/files/../organization", "/v1/keys/../files", "/v1/files/..;/keys"):
        assert outcome(policy, f"POST {path}") == "route_not_allowed"


@pytest.mark.parametrize(
    ("request_line", "model", "expected"),
    [
        (CHAT, "gpt-5.6", "admitted"),
        (CHAT, "GPT-5.6", "admitted"),
        (CHAT, "o3", "model_not_allowed"),
        (CHAT, "other/gpt-5.6", "model_not_allowed"),
        (CHAT, "", "model_not_allowed"),
        (CHAT, "gpt-" + "5" * 600, "invalid_model"),
        ("POST /v1/messages/count_tokens", "claude-opus-5", "model_not_allowed"),
        (GEMINI, "", "admitted"),
        (GEMINI, "models/gemini-4", "admitted"),
        (GEMINI.replace("-4", "-3"), "gemini-4", "model_not_allowed"),
        (AZURE, "", "admitted"),
        (AZURE, "gpt-5.6", "admitted"),
        (AZURE, "o3", "model_not_allowed"),
        (AZURE.replace("prod", "o3"), "gpt-5.6", "model_not_allowed"),
        ("POST /v1/embeddings", "gpt-embed", "admitted"),
        ("POST /v1/embeddings", "text-embedding-3", "model_not_allowed"),
        ("POST /v1beta/models/embedder:embedContent", "", "model_not_allowed"),
        ("POST /v1/audio/transcriptions", "", "route_not_allowed"),
        ("POST /v1/files", "", "admitted"),
        ("GET /v1/models", "", "admitted"),
    ],
)
def test_allowed_models_hold_wherever_the_model_is_named(request_line, model, expected):
    document = {"defaults": {"allowed_models": ["gpt-*", "gemini-4"]}, "models": {"prod": {"like": "gpt-5.6"}}}
    assert verdict(document, request_line, model) == expected


def test_two_names_cannot_choose_between_rules():
    document = {"rules": [{"match": {"model": "gpt-*"}, "set": {"guards": GUARDS}}]}
    assert verdict(document, AZURE, "gpt-5.6") == "ambiguous_model"
    assert verdict(document | {"models": {"prod": {"like": "gpt-5.6"}}}, AZURE, "gpt-5.6") == "admitted"


@pytest.mark.parametrize(
    "request_line",
    [
        "POST /v1/batches",
        "POST /v1/BATCHES/",
        "POST /v1/%62atches",
        "POST /v1/messages/batches",
        "POST /v1/completions",
        "POST /v1/complete",
        "POST /completion",
        "POST /api/chat",
        "POST /v1/assistants",
        "POST /v1/threads/runs",
        "POST /v1/conversations",
        "POST /v1beta/cachedContents",
        "POST /v1beta/interactions",
        "POST /v1beta/models/gemini-4:batchGenerateContent",
        "POST /v1/projects/p/locations/l/publishers/mistralai/models/large:streamRawPredict",
        "POST /model/amazon.nova-pro-v1:0/invoke-with-response-stream",
        "POST /v1/realtime/calls",
        "GET /v1/realtime",
        "PUT /v1/chat/completions",
        "PATCH /v1/messages",
        "POST /v1/chat/completions.json",
        "POST /v1/chat/completions%00",
    ],
)
def test_a_restricted_caller_cannot_carry_prompts_on_a_route_that_is_not_read(request_line):
    document = {"rules": [{"match": {"tenant": "default", "model": "o3"}, "set": {"instructions": "Be brief."}}]}
    assert verdict(document, request_line) == "route_not_allowed"
    assert verdict(document, request_line, caller=Caller("other", "")) == "admitted"
    assert verdict({}, request_line) == "admitted"


@pytest.mark.parametrize("request_line", ["GET /v1/responses/resp_1", "POST /v1/responses/resp_1/cancel"])
def test_a_stored_reply_cannot_be_fetched_past_the_guards(request_line):
    assert verdict({"defaults": {"guards": GUARDS}}, request_line) == "route_not_allowed"
    assert verdict({"defaults": {"instructions": "Be brief."}}, request_line) == "admitted"


def test_a_budget_leaves_other_routes_alone():
    for request in ("POST /v1/embeddings", "POST /v1/files", "DELETE /v1/responses/r", "POST /v1/something/new"):
        assert verdict({"defaults": {"budget": {"max_input_tokens": 9}}}, request) == "admitted"


def test_a_principal_can_be_required():
    document = {"defaults": {"require_principal": True}}
    assert verdict(document, CHAT, "m") == "principal_required"
    assert verdict(document, CHAT, "m", Caller("default", "", principal="u1")) == "admitted"
    assert verdict(document, "GET /v1/models") == "admitted"
