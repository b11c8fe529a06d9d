import hashlib

import pytest
from tiktoken_ext import openai_public

from prefold_policies.memo import Memo
from prefold_policies.prompt.models import profile_of
from prefold_policies.prompt.tokens import PATTERNS, Tokenizer, encoding, vocabulary_file
from tests.support import wire


@pytest.mark.parametrize("vocabulary", PATTERNS)
def test_each_shipped_vocabulary_has_the_hash_and_pattern_that_tiktoken_pins(vocabulary, monkeypatch):
    monkeypatch.setattr(openai_public, "load_tiktoken_bpe", lambda _, expected_hash: expected_hash)
    pinned = getattr(openai_public, vocabulary)()
    assert hashlib.sha256(vocabulary_file(vocabulary)).hexdigest() == pinned["mergeable_ranks"]
    ranks = vocabulary_file(vocabulary).split()[1::2]
    assert list(map(int, ranks)) == list(range(len(ranks)))
    assert PATTERNS[vocabulary].removeprefix("(?:").replace(r")|\s+(?!", r"|\s+(?!") == pinned["pat_str"]


def test_counting_in_slices_matches_counting_whole():
    text = wire.prose(9000)
    assert Tokenizer("o200k_base", Memo(1 << 20)).count(text) == len(encoding("o200k_base").encode_ordinary(text))


@pytest.mark.parametrize(
    ("model", "window", "marks", "binds"),
    [
        ("gpt-4o-2024-08-06", 128_000, False, False),
        ("openai/GPT-5.6", 1_050_000, True, False),
        ("gpt-6.1-sol", 1_050_000, True, True),
        ("us.anthropic.claude-haiku-4-5-20251001-v1:0", 200_000, True, False),
        ("claude-sonnet-5", 1_000_000, True, False),
        ("claude-opus-5-6", 1_000_000, True, True),
        ("claude-of-tomorrow", None, True, True),
        ("models/gemini-3.1-pro", 1_048_576, False, False),
        ("in-house", None, False, False),
    ],
)
def test_the_model_table(model, window, marks, binds):
    profile = profile_of(model)
    assert (profile.window, bool(profile.marks_on), bool(profile.binds_reasoning_on)) == (window, marks, binds)
