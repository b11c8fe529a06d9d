from contextlib import suppress
from urllib.parse import quote

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from prefold_cache_keys.scopes import MAX_ID_CHARS, MAX_LIST_IDS, BadId, check_id, parse_versioned_ids


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        ("refunds@v3, faq", [("refunds", "v3"), ("faq", None)]),
        (" ,refunds @ v3,, refunds@v3 ,", [("refunds", "v3")]),
        ("s3://kb/Refund policy.pdf@2026-01-05T10:00", [("s3://kb/Refund policy.pdf", "2026-01-05T10:00")]),
        ("退款政策@第三版, %E9%80%80%E6%AC%BE", [("退款政策", "第三版"), ("退款", None)]),
        (
            "a%2Cb, ann%40example.com, ann@example.com@7",
            [("a,b", None), ("ann@example.com", None), ("ann@example.com", "7")],
        ),
        ("100% cotton", [("100% cotton", None)]),
        ("", []),
    ],
)
def test_reads_a_list(header, expected):
    assert list(parse_versioned_ids(header)) == expected


@pytest.mark.parametrize(
    ("header", "message"),
    [
        ("faq, refunds@", "'refunds@' needs an id"),
        ("@v3", "'@v3' needs an id"),
        ("a%0Ab", r"'a\\nb' holds a control character"),
        ("caf%E9", "not UTF-8"),
        ("caf\udce9", "not UTF-8"),
        ("%20a", "' a' begins or ends with a space"),
        pytest.param("x" * (MAX_ID_CHARS + 1), "longer than 1024", id="long id"),
        pytest.param("x," * (MAX_LIST_IDS + 1), "more than 1000", id="long list"),
    ],
)
def test_names_a_bad_value(header, message):
    with pytest.raises(BadId, match=message) as raised:
        parse_versioned_ids(header)
    assert len(str(raised.value).encode()) < 200


@settings(derandomize=True, deadline=None, database=None)
@given(st.text(st.sampled_from("a@,%4 0\n雪\udc80"), max_size=12))
def test_whatever_is_accepted_survives_percent_encoding(header):
    with suppress(BadId):
        parsed = parse_versioned_ids(header)
        spelled = ",".join("@".join(quote(half, safe="") for half in pair if half) for pair in parsed)
        try:
            assert parse_versioned_ids(spelled) == parsed
            for name, _ in parsed:
                check_id(name)
        except BadId as error:
            pytest.fail(str(error))
