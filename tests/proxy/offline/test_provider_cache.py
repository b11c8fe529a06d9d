from hypothesis import given
from hypothesis import strategies as st

from prefold.offline.provider_cache import CacheConditions, ProviderCache
from prefold_policies.prompt.conversation import Api, Tools
from prefold_policies.prompt.item import Item, Kind, Part, Role
from prefold_policies.prompt.models import ModelProfile
from prefold_policies.prompt.tokens import FRAME_TOKENS

PROFILE = ModelProfile(cache_minimum=0, cache_seconds=10, marks_on=(Api.CHAT,))
ITEMS = {
    letter: Item(b"", Role.USER, (Part(Kind.TEXT, letter.lower(), tokens=100 - FRAME_TOKENS),), marks=marks)
    for letters, marks in (("ab", ()), ("AB", ("",)))
    for letter in letters
}


def send(cache, letters, **conditions):
    """Each letter is an item of 100 tokens, and a capital is marked."""
    return cache.send("m", PROFILE, Tools(), [ITEMS[letter] for letter in letters], CacheConditions(**conditions))


@given(st.lists(st.tuples(st.text("abAB", min_size=1, max_size=4), st.integers(0, 12)), max_size=12), st.booleans())
def test_it_reads_what_a_plain_table_of_prefixes_would(prompts, needs_marks):
    cache, used, now = ProviderCache(), {}, 0
    for letters, pause in prompts:
        now += pause
        ends = range(1, len(letters) + 1)
        stops = [end for end in ends if letters[end - 1].isupper() or not needs_marks]
        live = [end for end in ends if now - used.get(letters[:end].lower(), -99) <= 10]
        read = max((end for end in live if end <= max(stops, default=0)), default=0)
        usage = send(cache, letters, time=now, needs_marks=needs_marks)
        assert (usage.cache_read, usage.cache_write) == (100 * read, 100 * (max(stops, default=0) - read))
        used |= {letters[:end].lower(): now for end in (*stops, *live)}


def test_a_branch_that_is_played_late_finds_what_was_there_at_its_time():
    cache = ProviderCache()
    for time, letters in (10, "a"), (18, "aa"), (26, "aaa"):
        send(cache, letters, time=time)
    assert send(cache, "aaab", time=20).cache_read == 200
    assert send(cache, "ab", time=5).cache_read == 0
