"""Sums for each side of a rule with a share. A request that no such rule could apply to costs nothing here."""

from contextlib import suppress

from msgspec import Struct

from prefold.accounting.postings import Posting
from prefold.accounting.prefixes.predecessors import Search
from prefold.accounting.totals.repeats import Repeats
from prefold.accounting.totals.tally import Group, Tally
from prefold.apis.common.routes import Purpose
from prefold.request.call import Call
from prefold_cache_keys.keys import framed
from prefold_cache_keys.protocols import StoreUnavailable, ValueStore
from prefold_policies.memo import Memo
from prefold_policies.policy.share import BY_OPENING
from prefold_policies.prompt.item import digest_of

COMPARED = (
    *("requests", "failed_requests", "unknown_usage", "unpriced_requests"),
    *("cost_usd", "input_tokens", "cache_read_tokens", "folds", "reads"),
)
DISTANT_TOKENS = 8000
SEEN_SECONDS = 86_400
MEMO_BYTES = 8 * 2**20
_PREFIX = "trial1:"


class Arrival(Struct, frozen=True, gc=False):
    """A conversation that this worker has not counted on that side."""

    key: str
    group: Group
    side: str
    is_new: bool  # for certain, whatever other workers have seen


class Trials:
    def __init__(self, values: ValueStore) -> None:
        self._values = values
        self._seen, self._repeats = Memo(MEMO_BYTES // 2), Repeats(Memo(MEMO_BYTES))
        self._arrivals: list[Arrival] = []

    def add(self, tally: Tally, group: Group, entry: Posting, search: Search | None) -> None:
        call = entry.exchange.call
        if not (call and call.conversation_name) or call.route.purpose is Purpose.COUNT:
            return
        conversation, distances = (call.caller.tenant, call.conversation_name), []
        if search and search.earlier:
            distances = self._repeats.distances(conversation, search.history, search.earlier_length)
        # Many conversations open with the same words, and with no id they share a name.
        opens = call.conversation_name.startswith(BY_OPENING) and search is not None and not search.earlier
        for rule in call.effective.trials:
            side, sums = side_of(rule, call), tally.named[group]
            for name in COMPARED:
                if value := getattr(entry.figures, name):
                    sums[f"trial.{name}.{side}"] += value
            if distances:
                far = _distant(rule, call) / call.effective.profile.token_factor
                sums[f"trial.tool_calls.{side}"] += len(distances)
                sums[f"trial.repeated_calls.{side}"] += sum([distance > far for distance in distances])
            if not entry.figures.failed_requests and (opens or not self._seen.get((side, conversation))):
                self._seen.put((side, conversation), True, len(call.conversation_name))
                self._arrivals.append(
                    Arrival(_PREFIX + digest_of(framed((side, *conversation))).hex(), group, side, opens)
                )

    async def count_conversations(self, tally: Tally) -> None:
        """Each counts once, whichever workers serve it. While the store is down, each worker counts it."""
        arrivals, self._arrivals, counted = self._arrivals, [], set()
        if not arrivals:
            return
        with suppress(StoreUnavailable):
            if keys := [arrival.key for arrival in arrivals if not arrival.is_new]:
                counted = {key for key, value in zip(keys, await self._values.get_many(keys), strict=True) if value}
            await self._values.put_many({arrival.key: b"1" for arrival in arrivals}, SEEN_SECONDS)
        for arrival in arrivals:
            if arrival.is_new or arrival.key not in counted:
                tally.named[arrival.group][f"trial.conversations.{arrival.side}"] += 1


def side_of(rule: str, call: Call) -> str:
    return f"{'in' if rule in call.effective.rules else 'out'}.{rule}"


def _distant(rule: str, call: Call) -> float:
    """The same on both sides: about as far back as a fold under the trial's budget cuts."""
    budget = call.policy.rules_by_name[rule].set.budget.max_input_tokens
    return budget / 2 if budget else DISTANT_TOKENS
