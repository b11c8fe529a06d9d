from hypothesis import given
from hypothesis import strategies as st

from prefold_policies.enforce.dependants import SYSTEM_TEXT, dependants, holders_behind
from prefold_policies.prompt.item import Role


def roles(initials):
    return [{role[0]: role for role in Role}[initial] for initial in initials]


def test_replies_depend_on_a_document_until_the_user_speaks_after_one():
    assert dependants(roles("uatatauat"), {2}, {}) == {2, 3, 5}
    assert dependants(roles("uatuaua"), {2}, {}) == {2, 4}
    assert dependants(roles("uaua"), {SYSTEM_TEXT}, {}) == {1, 3}


def test_reading_back_brings_an_earlier_document_into_view_again():
    assert dependants(roles("uauataua"), {0}, {4: [(0, 2)]}) == {0, 1, 4, 5}
    assert dependants(roles("uauataua"), {0}, {4: [(1, 1)]}) == {0, 1, 4, 5}
    assert dependants(roles("uauataua"), {0}, {4: [(2, 2)]}) == {0, 1}
    assert dependants(roles("uauataua"), {6}, {4: [(0, 2)]}) == {6, 7}


@given(st.text("uats", min_size=1, max_size=12), st.dictionaries(*[st.integers(0, 11)] * 2))
def test_the_two_directions_agree(initials, read_back):
    history = roles(initials)
    read_back = {at: [(of, min(of + 1, at - 1))] for at, of in read_back.items() if initials[at : at + 1] == "t"}
    behind = {at for at in range(len(history)) if len(history) - 1 in dependants(history, {at}, read_back)}
    assert holders_behind(history, read_back) - {SYSTEM_TEXT} == behind
