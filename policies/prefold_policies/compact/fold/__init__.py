"""Finds where the history is cut.

The walk replays the conversation from its start and folds wherever the prompt would have passed its room. Each fold
depends only on the items before its trigger, so every later request, on any replica, finds the same ones.

With room for 100 tokens, a target of 45, an allowance of 20 for the ledger, and rounds of 12 tokens each:

    round 9 arrives     108 tokens: the first fold. The cut moves past round 7, which leaves 20 + 2 * 12 = 44.
    rounds 10 to 13     56, 68, 80, 92: each prompt extends the last, so the provider's cache holds.
    round 14 arrives    104: the second fold moves the cut past round 12.

A process that first sees this conversation at round 15 takes the same walk, and so makes the same two cuts.

If the model can write hand-over notes, the walk also finds the request that gets a reminder, shortly before each fold.
A note that follows the reminder triggers that fold at once.
"""

from prefold_policies.compact.fold.state import NO_BULK_LIMIT, Fold, Room
from prefold_policies.compact.fold.walk import find_fold, fold_again

__all__ = ["NO_BULK_LIMIT", "Fold", "Room", "find_fold", "fold_again"]
