"""Whatever a client sends and a provider reports, the books stay possible. They run here with no server."""

from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import astuple

from prefold.accounting.postings import Bookkeeper
from prefold.apis.replies.usage import Usage
from prefold.apis.routing.paths import route_of
from prefold.request.call import Call
from prefold.request.caller import Caller
from prefold.request.exchange import Delivery, Exchange
from prefold_policies.enforce.withhold import DocumentStatus
from prefold_policies.policy.effective import EffectivePolicy
from prefold_policies.policy.settings import Settings
from prefold_policies.prompt.conversation import Api, Conversation, Tools, Traits
from prefold_policies.prompt.history import Bulk, History
from prefold_policies.prompt.item import Item, Role, digest_of
from prefold_policies.prompt.models import profile_of
from prefold_policies.shaping.shaped import Layout, Shaped

MODEL = "claude-haiku-4-5"
POLICY = EffectivePolicy(Settings(), profile_of(MODEL))


def item(role, name, tokens):
    return Item(b"", role, (), digest_of(name.encode()), tokens)


@st.composite
def usages(draw):
    read, write, fresh = (draw(st.sampled_from([0, 3000, 50_000])) for _ in range(3))
    return Usage(read + write + fresh, read, write, draw(st.sampled_from([0, write])), 10)


@st.composite
def exchanges(draw):
    turns, api = draw(st.sampled_from([1, 3, 5, 7])), draw(st.sampled_from([Api.CHAT, Api.MESSAGES]))
    edited = draw(st.integers(0, 20))
    roles = [Role.ASSISTANT if at % 2 else Role.USER for at in range(turns)]
    history = History().extended([item(role, f"{at}{at == edited}", 40_000) for at, role in enumerate(roles)])
    system = (item(Role.SYSTEM, draw(st.sampled_from("aab")), 5000),)
    traits = Traits(final_mark=draw(st.sampled_from([None, "", "1h"])), server_held=draw(st.integers(0, 9)) == 9)
    cut = draw(st.integers(0, turns - 1))
    layout = Layout(5500, 900 * bool(cut), 44_000 * (turns - cut), 0)
    changed = bool(cut) or draw(st.booleans())
    shaped = Shaped(
        system,
        b"",
        (),
        changed,
        layout,
        Bulk(0, 0),
        None,
        digest_of(system[0].digest),
        DocumentStatus(),
        cut=cut,
        trigger=cut,
    )
    caller, route = Caller("default", "key"), route_of("POST", "/v1/messages")
    return Exchange(
        id=str(draw(st.uuids())),
        started=draw(st.sampled_from([0, 10, 9000])),
        clock=0,
        route=route,
        api=api,
        caller=caller,
        call=Call(caller, route, api, MODEL, None, POLICY, observed=draw(st.booleans())),
        conversation=Conversation(api, MODEL, system, Tools(), history, traits),
        shaped=shaped,
        delivery=Delivery(status=200, usage=draw(st.none() | usages())),
    )


@settings(max_examples=80)
@given(st.lists(exchanges(), min_size=2, max_size=4))
def test_every_estimate_is_a_usage_that_a_provider_could_report(sequence):
    books = Bookkeeper()
    for exchange in sequence:
        entry = books.enter(exchange, books.search(exchange))
        assert min(astuple(entry.figures)) >= 0, "a counter cannot fall"
        assert (entry.estimate is None) == (exchange.delivery.usage is None)
        for usage in filter(None, astuple(entry.estimate)[:3] if entry.estimate else ()):
            assert min(filter(None, astuple(usage)), default=0) >= 0
            assert usage.long_cache_write <= usage.cache_write <= usage.input - usage.cache_read
            assert usage.input <= POLICY.profile.window or exchange.conversation.server_held
        if exchange.observed:
            assert entry.figures.direct_cost_usd == entry.figures.cost_usd
