"""Adds up each conversation that a rule with a share could apply to, on whichever side of the trial it fell.

The dashboard needs one row for each conversation, because conversations are what is drawn at random. Their requests
are not independent of each other.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Mapping
from functools import lru_cache
from itertools import islice
from typing import Literal

from msgspec import Struct

from prefold.accounting.postings import Posting
from prefold.accounting.prefixes.predecessors import PredecessorSearch
from prefold.accounting.totals.repeats import Repeats
from prefold.accounting.totals.tally import Group, Tally
from prefold.apis.common.routes import Purpose
from prefold.request.call import Call
from prefold_cache_keys.keys import framed
from prefold_cache_keys.protocols import ConversationSums, RecordStore, StoreUnavailable
from prefold_policies.memo import Memo
from prefold_policies.policy.policy import Policy
from prefold_policies.policy.share import BY_OPENING
from prefold_policies.prompt.item import digest_of

Side = Literal["in", "out"]

SUMMED_FIGURES = (
    *("requests", "failed_requests", "unknown_usage", "unpriced_requests"),
    *("cost_usd", "direct_cost_usd", "input_tokens", "output_tokens", "cache_read_tokens", "folds", "reads"),
)
DISTANT_TOKENS = 8000
MEMO_BYTES = 8 * 2**20
MAX_UNSAVED = 5000  # conversations of one trial that are held through an outage of the store


class Member(Struct, frozen=True, gc=False):
    """Identifies a conversation in a trial. It holds no person and no id, so a purge may leave it."""

    side: str
    digest: str
    tenant: str

    @property
    def key(self) -> str:
        return f"{self.side} {self.digest} {self.tenant}"

    @classmethod
    def from_key(cls, key: str) -> "Member":
        return cls(*key.split(" ", 2))


class Trials:
    def __init__(self, records: RecordStore) -> None:
        self._records = records
        self._repeats = Repeats(Memo(MEMO_BYTES))
        self._unsaved: defaultdict[str, dict[str, ConversationSums]] = defaultdict(dict)

    def add_request(self, tally: Tally, group: Group, posting: Posting, search: PredecessorSearch | None) -> None:
        call = posting.exchange.call
        if not (call and call.conversation_name) or call.route.purpose is Purpose.COUNT:
            return
        sums, distances = {name: getattr(posting.figures, name) for name in SUMMED_FIGURES}, []
        if search and search.earlier:
            conversation = call.caller.tenant, call.conversation_name
            distances = self._repeats.distances(conversation, search.history, search.earlier_length)
        elif search and call.conversation_name.startswith(BY_OPENING):
            sums["openings"] = 1  # Conversations that have no id and begin with the same words share a name.
        sums |= {"observed": int(call.observed), "tool_calls": len(distances)}
        for rule in call.effective.trials:
            tally.named[group][f"trials.{trial_name(call.policy, rule)}"] += 1
            far = _distant(rule, call) / call.effective.profile.token_factor
            sums["repeated_calls"] = sum([distance > far for distance in distances])
            self._add(call, rule, posting.exchange.started, sums)

    def add_extraction(self, call: Call, time: float, cost_usd: float) -> None:
        for rule in call.effective.trials if call.conversation_name else ():
            self._add(call, rule, time, {"cost_usd": cost_usd})

    async def save(self) -> None:
        """What the store does not take is offered again next time."""
        unsaved, self._unsaved = self._unsaved, defaultdict(dict)
        if not unsaved:
            return
        try:
            await self._records.add_to_trials({trial: list(rows.values()) for trial, rows in unsaved.items()})
        except StoreUnavailable:
            for trial, rows in unsaved.items():
                for row in islice(rows.values(), MAX_UNSAVED):
                    self._merge(trial, row.key, row.began, row.sums)

    def _add(self, call: Call, rule: str, time: float, sums: Mapping[str, float]) -> None:
        digest = digest_of(framed((call.caller.tenant, call.conversation_name))).hex()[:16]
        member = Member(side_of(rule, call), digest, call.caller.tenant)
        self._merge(trial_name(call.policy, rule), member.key, time, sums)

    def _merge(self, trial: str, key: str, time: float, sums: Mapping[str, float]) -> None:
        earlier = self._unsaved[trial].get(key)
        total: Counter[str] = Counter(earlier.sums if earlier else None)
        total.update({name: value for name, value in sums.items() if value})
        self._unsaved[trial][key] = ConversationSums(key, min(time, earlier.began) if earlier else time, dict(total))


def side_of(rule: str, call: Call) -> Side:
    return "in" if rule in call.effective.rules else "out"


@lru_cache(maxsize=64)
def trial_name(policy: Policy, rule_name: str) -> str:
    """A digest of what is being compared, then the rule's name.

    A new trial begins when the rule changes, or a default that it overrides. That includes its share: periods with
    different shares would weigh the two sides differently.
    """
    rule = policy.rules_by_name[rule_name]
    compared = [
        rule.match.model_dump(mode="json"),
        rule.set.model_dump(mode="json", exclude_unset=True),
        policy.document.defaults.model_dump(mode="json", include=rule.set.model_fields_set, exclude_defaults=True),
    ]
    return f"{digest_of(json.dumps(compared, sort_keys=True).encode()).hex()[:8]}.{rule_name}"


def _distant(rule: str, call: Call) -> float:
    """How far back a repeated call must lie to suggest forgetting. Both sides use the trial's budget."""
    budget = call.policy.rules_by_name[rule].set.budget.max_input_tokens
    return budget / 2 if budget else DISTANT_TOKENS
