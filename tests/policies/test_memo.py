import random

import pytest
from msgspec.structs import astuple

from prefold_policies.memo import ENTRY_BYTES, Memo
from prefold_policies.workspace import Memos

SIZE = 1000


def memo_for(entries):
    return Memo(entries * (SIZE + ENTRY_BYTES))


def hit_rate(memo, conversations, rounds):
    """Each turn looks for what the last one left, and leaves its successor."""
    found = 0
    for turn in rounds:
        for name in conversations:
            found += memo.get((name, turn - 1)) is not None
            memo.put((name, turn), True, SIZE, succeeds=(name, turn - 1))
    return found / len(conversations) / len(rounds)


@pytest.mark.parametrize("crowd", [90, 110, 200, 400, 1000])
def test_conversations_that_take_turns_are_found_in_proportion_to_the_room(crowd):
    memo = memo_for(100)
    hit_rate(memo, range(crowd), range(3))
    assert hit_rate(memo, range(crowd), range(3, 13)) >= min(1, 0.8 * 100 / crowd)


def test_a_new_crowd_takes_the_place_of_one_that_has_left():
    memo = memo_for(100)
    hit_rate(memo, range(300), range(10))
    hit_rate(memo, range(1000, 1080), range(10))
    assert hit_rate(memo, range(1000, 1080), range(10, 13)) == 1


def test_it_stays_within_its_bytes_and_holds_the_newest_entry_that_fits():
    chooser, memo = random.Random(1), memo_for(20)
    for _ in range(3000):
        key, size = chooser.randrange(60), chooser.choice([0, SIZE, SIZE, 5 * SIZE, 25 * SIZE, 40 * SIZE])
        memo.put(chooser.randrange(60), 0, size, succeeds=chooser.randrange(60))
        assert 0 <= memo.held_bytes <= memo.max_bytes
        memo.put(key, size, size)
        assert size == 40 * SIZE or memo.get(key) == size
        memo.get(chooser.randrange(60))
        assert 0 <= memo.held_bytes <= memo.max_bytes


def test_conversations_take_their_room_from_the_memos_of_items_and_give_it_back_once_idle(monkeypatch):
    memos = Memos.within(1000 * (SIZE + ENTRY_BYTES))

    def fill(memo, name, entries):
        for number in range(entries):
            memo.put((name, number), True, SIZE)
            assert sum(each.held_bytes for each in astuple(memos)) <= 1000 * (SIZE + ENTRY_BYTES)
        return sum(memo.get((name, number)) is not None for number in range(entries))

    assert fill(memos.items, "few", 120) == 120
    assert fill(memos.indexes, "crowd", 300) == 300
    assert fill(memos.conversations, "crowd", 600) == 600
    assert 0 < memos.items.held_bytes < 60 * (SIZE + ENTRY_BYTES)

    monkeypatch.setattr("prefold_policies.memo.IDLE_SECONDS", -1)
    fill(memos.conversations, "later", 1)
    fill(memos.indexes, "later", 1)
    assert memos.items.max_bytes > 120 * (SIZE + ENTRY_BYTES)
    assert memos.readings.max_bytes > 200 * (SIZE + ENTRY_BYTES)
