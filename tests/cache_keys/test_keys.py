import hashlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from prefold_cache_keys.keys import Scope, framed, key_of
from prefold_cache_keys.protocols import Snapshot, State
from prefold_cache_keys.scopes import Facet, Label

REFUNDS, ANN = Label(Facet.DOCUMENT, "refunds"), Label(Facet.SUBJECT, "ann")
STATES = {REFUNDS: State("g1"), ANN: State("g2")}
SCOPE = Scope(
    tenant="support",
    credential="c0ffee",
    principal="ann",
    permissions=[("eu", "12"), ("finance", None)],
    documents=[("refunds", "v3"), ("退款", None)],
    snapshot=Snapshot("e1", STATES),
    policy_version="p1",
    generator_version="rules-1",
    upstream="https://api.openai.com",
)
OTHERS = [
    ("tenant", "sales"),
    ("credential", "decaf"),
    ("principal", None),
    ("permissions", [("eu", "13"), ("finance", None)]),
    ("permissions", [("eu@12", None), ("finance", None)]),
    ("documents", [("refunds", "v4"), ("退款", None)]),
    ("snapshot", Snapshot("e2", STATES)),
    ("snapshot", Snapshot("e1", {**STATES, REFUNDS: State("g3")})),
    ("snapshot", Snapshot("e1", {REFUNDS: State("g2"), ANN: State("g1")})),
    ("policy_version", "p2"),
    ("generator_version", "rules-2"),
    ("upstream", "https://eu.api.openai.com"),
]


def test_golden_values():
    """Replicas of two releases share one store. If one of these must change, so must the format's number."""
    assert framed(["ab", None, [b"", "雪"]]) == "[2:ab-[0:3:雪]]".encode()
    assert REFUNDS.digest == hashlib.sha256(b"document:refunds").hexdigest()[:32]
    assert (
        key_of("reply1", SCOPE, "/v1/messages", b"{}")
        == "reply1:1:14128b275097b44448a2ac95e91ab5e90442d4432ae82e03d9452d2f1a6f9e72"
    )


@pytest.mark.parametrize(("name", "value"), OTHERS)
def test_each_part_of_the_scope_changes_the_key(name, value):
    assert key_of("reply1", replace(SCOPE, **{name: value})) != key_of("reply1", SCOPE)


def test_no_part_of_the_scope_goes_untested():
    assert {name for name, _ in OTHERS} == set(Scope.__struct_fields__)


def test_the_order_of_declarations_does_not():
    snapshot = Snapshot("e1", dict(reversed(STATES.items())))
    turned = replace(SCOPE, permissions=SCOPE.permissions[::-1], documents=SCOPE.documents[::-1], snapshot=snapshot)
    assert key_of("reply1", turned) == key_of("reply1", SCOPE)


@settings(derandomize=True, deadline=None, database=None, max_examples=30)
@given(st.lists(st.recursive(st.none() | st.text("01:[]-", max_size=3), st.lists, max_leaves=4), max_size=20))
def test_different_fields_never_share_a_framing(fields):
    fields += [["a", "bc"], ["ab", "c"], [["a"], "b"], ["a", ["b"]], ["1:a"], ["-"], [None], [""], [[]]]
    assert len(set(map(framed, fields))) == len(set(map(repr, fields)))
