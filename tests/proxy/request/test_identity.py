"""Keys and `Prefold-*` headers."""

import pytest
from multidict import CIMultiDict, CIMultiDictProxy, MultiDict

from prefold.config.policy_file import load_policy
from prefold.errors import Refusal
from prefold.request.identity import identify, new_key
from prefold_policies.policy.policy import Policy
from prefold_policies.policy.schema import validated
from prefold_policies.prompt.item import DocumentRef
from tests.support.policies import sha256

KEY = new_key()
DOCUMENT = {
    "upstreams": {"held": {"url": "http://127.0.0.1:1", "api_key_env": "HELD"}},
    "tenants": {
        "desk": {"key_sha256": [sha256(KEY), sha256("home-made")], "upstream": "held"},
        "lab": {"key_sha256": [sha256("sk-lab")]},
    },
}
CLOSED = Policy(validated(DOCUMENT))
ROLLING_OUT = Policy(validated(DOCUMENT | {"unknown_keys": "forward"}))
OPEN = load_policy(None)


def caller(policy, *headers, **query):
    fields = CIMultiDict(tuple(header.split(": ", 1)) for header in headers)
    return identify(policy, CIMultiDictProxy(fields), MultiDict(query))


def refusal(policy, *headers, **query):
    with pytest.raises(Refusal) as caught:
        caller(policy, *headers, **query)
    return caught.value


def test_a_key_is_the_same_caller_wherever_it_is_sent():
    places = ["Authorization: Bearer ", "authorization: bearer  ", "X-Api-Key: ", "api-key: ", "x-goog-api-key: "]
    callers = {caller(CLOSED, place + KEY) for place in places}
    callers |= {caller(CLOSED, key=KEY), caller(CLOSED, places[0] + KEY, places[2] + KEY)}
    (only,) = callers
    assert (only.tenant, only.known, only.credential, only.shows_prefold_key) == ("desk", True, sha256(KEY), True)


def test_with_no_tenants_the_credential_tells_callers_apart():
    sent = [[], ["api-key: a"], ["api-key: b"], ["api-key: a", "Authorization: Bearer b"], ["Authorization: Basic a"]]
    callers = [caller(OPEN, *headers) for headers in sent]
    assert {(each.tenant, each.known) for each in callers} == {("default", False)}
    assert len({each.credential for each in callers}) == len(sent)


@pytest.mark.parametrize(
    "headers",
    [
        [],
        ["Authorization: Bearer "],
        ["api-key: sk-stranger"],
        ["api-key: \udcff"],
        [f"api-key: {sha256(KEY)}"],
        [f"api-key: {KEY}", "x-api-key: sk-lab"],
    ],
    ids=["none", "empty", "unknown", "not UTF-8", "the hash itself", "two tenants"],
)
def test_once_tenants_exist_only_their_keys_get_in(headers):
    refused = refusal(CLOSED, *headers)
    assert refused.status == 401
    assert not any(header.split()[-1] in refused.message for header in headers)


def test_a_roll_out_lets_unknown_keys_through_but_no_revoked_prefold_key():
    stranger = caller(ROLLING_OUT, "api-key: sk-stranger")
    assert (stranger.tenant, stranger.known) == ("default", False)
    for policy in (ROLLING_OUT, OPEN):
        assert refusal(policy, f"api-key: {new_key()}").status == 401
        assert refusal(policy, "api-key: sk-stranger", "Prefold-Key: revoked").status == 401


def test_which_keys_may_be_forwarded():
    assert caller(CLOSED, "api-key: home-made").shows_prefold_key
    assert caller(CLOSED, "api-key: sk-own", f"x-api-key: {KEY}").shows_prefold_key
    assert not caller(CLOSED, "api-key: sk-lab").shows_prefold_key
    own, other = (caller(CLOSED, f"api-key: {key}", f"X-Prefold-Key: {KEY}") for key in ("sk-own", "sk-other"))
    assert (own.tenant, own.shows_prefold_key) == ("desk", False)
    assert own.credential != other.credential


def test_declarations_under_either_prefix_add_up():
    declared = caller(
        OPEN,
        "Prefold-Principal: %E9%9B%AA",
        "x-prefold-principal: 雪",
        "Prefold-Permissions: finance, eu@12",
        "PREFOLD-DOCUMENTS: refunds@v3",
        "X-Prefold-Documents: faq,",
        "Prefold-Documents: ",
        "Prefold-Budget: 8000",
        "Prefold-Budget: 9000",
        "Prefold-Request-Id: echoed",
    )
    assert declared.principal == "雪"
    assert declared.permissions == (("finance", None), ("eu", "12"))
    assert declared.documents == (DocumentRef("refunds", "v3"), DocumentRef("faq"))
    assert declared.budget == 8000


@pytest.mark.parametrize(
    ("headers", "named"),
    [
        (["Prefold-Principal: "], "Prefold-Principal"),
        (["Prefold-Principal: a", "X-Prefold-Principal: b"], "Prefold-Principal"),
        (["Prefold-Principal: " + "a" * 2000], "Prefold-Principal"),
        (["Prefold-Principle: a"], "Prefold-Principal"),
        (["Prefold-Documents: faq@"], "Prefold-Documents"),
        (["Prefold-Document: faq"], "Prefold-Documents"),
        (["Prefold-Permissions: a%00"], "Prefold-Permissions"),
        *(([f"Prefold-Budget: {value}"], "Prefold-Budget") for value in ("0", "-5", "8k", "²", "", "9" * 5000)),
    ],
)
def test_a_bad_header_is_named(headers, named):
    refused = refusal(OPEN, *headers)
    assert refused.status == 400
    assert named in refused.message


def test_a_request_cannot_swap_its_method_or_model_behind_the_policy():
    assert refusal(CLOSED, f"api-key: {KEY}", "X-HTTP-Method-Override: DELETE").code == "override_not_allowed"
    assert refusal(load_policy(None, budget=5), model="other").code == "override_not_allowed"
    assert caller(OPEN, "X-HTTP-Method-Override: DELETE", model="other").tenant == "default"
