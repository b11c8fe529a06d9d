import pytest

from tests.support.extraction import BUDGET, NO_PLAIN_FACTS, finds_the_need


@pytest.fixture
def start_assisted(start_proxy, upstream):
    """`start_assisted(policy, **settings)`: a proxy whose extractor, unless told otherwise, finds the implied need."""
    upstream.reply = finds_the_need

    def start(policy=None, options=None, **extraction):
        defaults = {
            "extraction": {"model": "gpt-5.4-mini", **extraction},
            **NO_PLAIN_FACTS,
            **(policy or {}).get("defaults", {}),
        }
        return start_proxy({**(policy or {}), "defaults": defaults}, budget=BUDGET, **options or {})

    return start
