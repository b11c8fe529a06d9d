"""Plays records through the proxy's own adapters and shaping, and through each alternative."""

import time
from collections.abc import Iterator, Sequence
from itertools import takewhile

from msgspec import Struct
from msgspec.structs import replace

from prefold.accounting.prices import tariff_of
from prefold.apis.parts import as_dict
from prefold.apis.rawjson import Unreadable, loads
from prefold.apis.registry import APIS
from prefold.config.options import MIB
from prefold.engine.shaper import Inputs, Shaper
from prefold.errors import Refusal
from prefold.offline.baselines import drop_half, sliding_window
from prefold.offline.provider_cache import ProviderCache
from prefold.offline.replay.records import Recording
from prefold.offline.replay.results import Contender, Results
from prefold.offline.replay.retention import Mentions, Words
from prefold.offline.replay.values import Skipped
from prefold_policies.memo import Memo
from prefold_policies.policy.effective import EffectivePolicy
from prefold_policies.policy.policy import MAX_MODEL_NAME, Policy
from prefold_policies.prompt.conversation import Conversation, History, Item, Role
from prefold_policies.shaping.outcomes import Action
from prefold_policies.shaping.shaped import Shaped

MEMO_BYTES = 128 * MIB
FAR_SHARE = 0.25  # of the budget: a name seen more lately than this is in everyone's prompt

Prompts = dict[Contender, tuple[Item, ...]]  # each begins with its system text


class Standpoint(Struct, frozen=True):
    """A conversation's figures at its newest request. They are taken back if a later record continues it."""

    conversations: int = 0
    folds: int = 0
    stated: int = 0
    kept: tuple[int, ...] = (0,) * len(Contender)


class Player:
    def __init__(self, policy: Policy, tenant: str, model: str | None = None, turns: bool | None = None) -> None:
        """`model` replaces each record's own. `turns` says whether records are conversations; None lets each tell."""
        self.results = Results()
        self._policy, self._tenant, self._model, self._turns = policy, tenant, model, turns
        self._shaper = Shaper(3 * MEMO_BYTES)
        self._standpoints, self._last_heads = Memo(MEMO_BYTES), Memo(MEMO_BYTES)
        self._caches = {strategy: ProviderCache() for strategy in Contender}
        self._words = Words()
        self._now = time.time()

    def play(self, record: Recording | Skipped) -> Skipped | None:
        """Returns why the record was skipped, if it was."""
        if isinstance(record, Recording):
            try:
                whole, policy = self._read(record)
            except (Unreadable, Refusal) as error:
                record = Skipped(record.line, str(error))
            else:
                was_sent = bool(record.model) and whole.history.items[-1].role is not Role.ASSISTANT
                self._play(whole, policy, by_turns=not was_sent if self._turns is None else self._turns)
                return None
        self.results.skip(record)
        return record

    def _read(self, record: Recording) -> tuple[Conversation, EffectivePolicy]:
        api = record.api
        model = (self._model or record.model or APIS[api].usual_model)[:MAX_MODEL_NAME]
        policy = self._policy.resolve(self._tenant, None, model, api)
        whole = self._shaper.read(api, record.body, model, policy)
        if any(map(_has_unknown_role, (*whole.system, *whole.history.items))):
            raise Unreadable("a message's `role` is not one that its API knows, such as `user` or `assistant`")
        if not any(item.role in (Role.USER, Role.TOOL) for item in whole.history.items):
            raise Unreadable(f"`{APIS[api].format.history_field}` holds no user message and no tool result")
        if not (self._model or record.model):
            self._note(f"Records that name no model were played as {model}. --model names another.")
        if (allowed := policy.settings.allowed_models) is not None and not self._policy.is_one_of(model, allowed):
            self._note(f"prefold would refuse {model!a}, which the policy does not allow. It is priced as if sent.")
        return whole, policy

    def _play(self, whole: Conversation, policy: EffectivePolicy, *, by_turns: bool) -> None:
        items, mentions = whole.history.items, Mentions(self._words)
        ends = list(_request_ends(items))
        head = hash((whole.model, whole.tools.canonical, *(item.digest for item in whole.system)))
        known = self._resume(whole.history, head, by_turns=by_turns)
        # The request before a record's new ones has been paid for, but only now is its reply known.
        paid = [end for end in ends[:-1] if end <= known or not by_turns]
        rescored = [end for end in paid[-1:] if end >= known]
        history = History()
        for end in (*rescored, *ends[len(paid) :]):
            history = whole.history if end == len(items) else history.extended(items[len(history.items) : end])
            conversation = replace(whole, history=history)
            shaped = self._shaper.shape(Inputs(conversation, policy))
            prompts = _prompts(conversation, policy, shaped)
            if end not in rescored:
                self._bill(conversation, policy, shaped, prompts)
            if shaped.budget and end >= known:
                distance = int(shaped.budget * FAR_SHARE / policy.profile.token_factor)
                self._score_reuse(prompts, mentions.reused(conversation, _reply(items, end), distance))
        stated = self._words.stated(conversation)
        kept = tuple(self._words.count_in(prompts[strategy], stated) for strategy in Contender)
        self._add(standpoint := Standpoint(1, shaped.folds, len(stated), kept), 1)
        self._standpoints.put((whole.history.chain[-1], head), standpoint)
        self._last_heads.put(whole.history.chain[-1], head)

    def _resume(self, history: History, head: int, *, by_turns: bool) -> int:
        """The length of the longest earlier record that this history continues or repeats."""
        for length in range(len(history.items), 0, -1):
            link = history.chain[length]
            if (last_head := self._last_heads.get(link)) is None:
                continue
            # A head may change as a conversation goes on, but the same whole under another head is a second run.
            for each in (head,) if by_turns and length == len(history.items) else (head, last_head):
                if standpoint := self._standpoints.get((link, each)):
                    self._add(standpoint, -1)
                    self._standpoints.put((link, each), Standpoint())
                    return length
        return 0

    def _bill(self, conversation: Conversation, policy: EffectivePolicy, shaped: Shaped, prompts: Prompts) -> None:
        results, profile, model = self.results, policy.profile, conversation.model
        tariff = tariff_of(policy.priced_as or model, self._now, profile.price)
        results.requests += 1
        results.models[model] += 1
        results.unpriced_requests += tariff is None
        as_sent = replace(conversation.tools, tokens=conversation.tools.tokens + conversation.schema_tokens)
        ordered = replace(as_sent, raw=as_sent.canonical) if Action.ORDER_TOOLS in shaped.actions else as_sent
        for strategy, prompt in prompts.items():
            usage = self._caches[strategy].send(
                model, profile, ordered if strategy is Contender.PREFOLD else as_sent, prompt
            )
            score = results.scores[strategy]
            score.input_tokens += usage.input
            score.cache_read_tokens += usage.cache_read
            score.input_cost_usd += tariff.costs(usage)[0] if tariff else 0
            score.over_budget += bool(shaped.budget and usage.input > shaped.budget)
        if tariff is None:
            self._note(f"Costs leave out {model!a}, whose price is unknown. A policy's `models` can give it one.")
        for note in _caveats(conversation, policy, shaped):
            self._note(note)

    def _score_reuse(self, prompts: Prompts, names: set[str]) -> None:
        self.results.reused_names += len(names)
        for strategy, prompt in prompts.items():
            self.results.scores[strategy].reused_names_kept += self._words.count_in(prompt, names)

    def _add(self, standpoint: Standpoint, sign: int) -> None:
        results = self.results
        results.conversations += sign * standpoint.conversations
        results.folds += sign * standpoint.folds
        results.stated_values += sign * standpoint.stated
        for strategy, kept in zip(Contender, standpoint.kept, strict=True):
            results.scores[strategy].stated_values_kept += sign * kept

    def _note(self, note: str) -> None:
        self.results.notes[note] = None


def _has_unknown_role(item: Item) -> bool:
    """The proxy would pass such a message on unread. In a log it is a misspelling, and would skew every figure."""
    return item.role is Role.SYSTEM and as_dict(loads(item.raw)).get("role") not in (None, "system", "developer")


def _request_ends(items: Sequence[Item]) -> Iterator[int]:
    """The history's length at each moment when the model was asked to reply."""
    for end, item in enumerate(items, 1):
        if item.role is not Role.ASSISTANT and (end == len(items) or items[end].role is Role.ASSISTANT):
            yield end


def _reply(items: Sequence[Item], start: int) -> Iterator[Item]:
    return takewhile(lambda item: item.role is Role.ASSISTANT, (items[at] for at in range(start, len(items))))


def _prompts(conversation: Conversation, policy: EffectivePolicy, shaped: Shaped) -> Prompts:
    profile, system = policy.profile, conversation.system
    # Past the model's window, a client that goes direct has to drop something too.
    direct = conversation.history.items
    if profile.window:
        direct = drop_half(conversation, int(profile.window / profile.token_factor))
    budget = int((shaped.budget or 0) / profile.token_factor)
    return {
        Contender.DIRECT: system + direct,
        Contender.WINDOW: system + (sliding_window(conversation, budget) if budget else direct),
        Contender.HALF: system + (drop_half(conversation, budget) if budget else direct),
        Contender.PREFOLD: shaped.system + shaped.items,
    }


def _caveats(conversation: Conversation, policy: EffectivePolicy, shaped: Shaped) -> Iterator[str]:
    if shaped.overflows and policy.settings.budget.on_overflow == "reject":
        yield "prefold would refuse the requests that it cannot fit in the budget. They are priced here as if sent."
    if conversation.server_held:
        yield "Some requests build on history that the provider holds, which is neither counted nor folded."
    if shaped.vendor_threshold:
        yield "The policy leaves compaction to the vendor, which a replay cannot simulate."
    if shaped.folds and policy.settings.extraction.model:
        yield "Ledgers were written by the rules alone: a replay does not call the policy's extraction model."
