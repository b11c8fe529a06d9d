"""The second half of shaping: trim, ledger, reminder, recall, cache marks, and the final count."""

from bisect import bisect_left
from collections.abc import Iterable
from itertools import chain, islice, takewhile

from msgspec.structs import replace

from prefold_policies.compact.ledger import WrittenLedger, write_ledger
from prefold_policies.compact.notes.reminder import ANNOUNCEMENT
from prefold_policies.compact.recall import recall
from prefold_policies.order.breakpoints import Slots, marked, request_ends
from prefold_policies.policy.effective import MarkReach
from prefold_policies.prompt.history import Bulk
from prefold_policies.prompt.item import Item, Kind, Role, digest_of, total_tokens
from prefold_policies.prompt.lazy_items import Items
from prefold_policies.shaping.notes import handover_of, note_counts, reminder_joins_results
from prefold_policies.shaping.outcomes import Action, Caution
from prefold_policies.shaping.plan import Plan, user_turns_after
from prefold_policies.shaping.reading_back import hint_of
from prefold_policies.shaping.shaped import Layout, Shaped
from prefold_policies.workspace import Workspace

RECALL_FRAME = 8
SMALLEST_RECALL = 40
# This separates two surviving items that were apart, because an API may refuse two changes of settings in a row.
GAP_NOTICE = "[Turns omitted here are in the record above.]"


def ledger_for(plan: Plan, workspace: Workspace) -> WrittenLedger | None:
    """Writes the ledger for the plan's fold by the rules alone, without a model extractor."""
    if not (plan.room and (fold := plan.fold) and fold.allowance):
        return None
    hint = hint_of(plan)
    return workspace.memoised(
        ("ledger", hint, *fold_key(plan, workspace)),
        lambda: write_ledger(
            plan.quotable, plan.folded, fold.trigger, fold.allowance, workspace, hint=hint, handover=handover_of(plan)
        ),
        lambda ledger: ledger.bytes_held,
        of_fold=True,
    )


def fold_key(plan: Plan, workspace: Workspace) -> tuple[object, ...]:
    """Identifies the plan's fold, for memoising what is made from it."""
    assert plan.fold
    fold = plan.fold
    return plan.history.chain[fold.trigger], fold.cut, fold.allowance, plan.room, workspace.settings.fingerprint


def render_prompt(plan: Plan, ledger: WrittenLedger | None, workspace: Workspace) -> Shaped:
    return _Rendering(plan, ledger if ledger and ledger.tokens else None, workspace).shaped()


def _message_of(ledger: WrittenLedger, workspace: Workspace) -> Item:
    return workspace.memoised(
        ("ledger message", workspace.editor, ledger.packed_text),
        lambda: workspace.editor.user_message(ledger.text),
        lambda message: 3 * len(message.raw),
        effort=len(ledger.packed_text),
        memo=workspace.memos.items,
    )


def _users_first(items: Iterable[Item]) -> list[Item]:
    """Each user's message moves above any system messages that come just before it."""
    ordered, waiting = list[Item](), list[Item]()
    for item in items:
        if item.role is Role.SYSTEM:
            waiting.append(item)
        elif item.role is Role.USER:
            ordered.append(item)
        else:
            ordered += [*waiting, item]
            waiting = []
    return ordered + waiting


class _Rendering:
    """Builds the prompt in three lists, which each step edits in place.

    They are the head, the bridge (the ledger and any items that survive the fold), and the recent turns.
    """

    def __init__(self, plan: Plan, ledger: WrittenLedger | None, workspace: Workspace) -> None:
        self.plan, self.ledger, self.workspace, self.editor = plan, ledger, workspace, workspace.editor
        self.items = items = plan.history.items
        self.start, self.cut = (plan.room.start, plan.fold.cut) if plan.room and plan.fold else (0, 0)
        self.system, self.tools = list(plan.system), plan.tools
        self.head, self.recent = list(items[: self.start]), items[self.cut :]
        self.positions = list(range(self.cut, len(items)))  # in the history, of each item of `recent`
        if plan.fold and (gone := plan.fold.note_round):
            self.recent.splice(gone.start - self.cut, gone.stop - self.cut, ())
            del self.positions[gone.start - self.cut : gone.stop - self.cut]
        self.message = _message_of(ledger, workspace) if ledger else None
        self.bridge = [self.message] if self.message else []
        if ledger and plan.room and plan.room.remind_at and reminder_joins_results(plan):
            self.bridge.append(self.editor.user_message(ANNOUNCEMENT))
        self.tails: dict[int, str] = {}  # by the position of the item that each follows
        self.actions, self.warnings = list(plan.actions), list[Caution]()

    def shaped(self) -> Shaped:
        plan = self.plan
        if plan.fold:
            self._keep_survivors(self._trim())
            self._place_system_messages()
            self._recall()
        if plan.moved:
            self._add_tail("<request-context>\n" + "\n".join(plan.moved) + "\n</request-context>")
        # A reminder makes no reasoning stale, unless an earlier request had it and this one does not.
        lost_reminder = plan.reminder and not plan.reminder.text and plan.reminder.position < len(self.items)
        rewritten = bool(self.actions or plan.fold or lost_reminder)
        self._drop_reasoning()
        self._remind()
        self._mark()
        tail = self._attach_tails()
        return self._report(self._assembled(), tail, rewritten)

    def _index(self, position: int) -> int:
        """Finds the index in `recent` of the first item at or after this position in the history."""
        return bisect_left(self.positions, position)

    def _keep_survivors(self, trimmed: dict[int, Item]) -> None:
        assert self.plan.fold
        previous = -1
        for position in self.plan.fold.survivors:
            self._bridge_gap(previous, position)
            self.bridge.append(trimmed.get(position, self.items[position]))
            previous = position
        if self.recent:
            self._bridge_gap(previous, self.positions[0])
        if self.cut > self.start:
            first = len(self.plan.actions)
            self.actions[first:first] = [Action.FOLD] if self.plan.fold.note is None else [Action.FOLD, Action.NOTE]

    def _place_system_messages(self) -> None:
        """Some APIs allow only a reply after a system message, so the ledger and user messages move above it."""
        if self.plan.original.traits.system_precedes_reply and self.cut > self.start:
            while len(self.head) > self.plan.frozen and self.head[-1].role is Role.SYSTEM:
                self.bridge.insert(0, self.head.pop())
            self.bridge = _users_first(self.bridge)

    def _bridge_gap(self, before: int, after: int) -> None:
        if 0 <= before < after - 1 and self.items[before].role is self.items[after].role is Role.SYSTEM:
            self.bridge.append(self.editor.user_message(GAP_NOTICE))

    def _trim(self) -> dict[int, Item]:
        """Returns the trimmed items by position, since some may be survivors."""
        assert self.plan.fold
        trimmed = {at: self.editor.with_texts(self.items[at], texts) for at, texts in self.plan.fold.trims}
        for position, item in trimmed.items():
            if position >= self.cut:
                self.recent[self._index(position)] = item
        if trimmed:
            self.actions.append(Action.TRIM)
        return trimmed

    def _recall(self) -> None:
        """Adds excerpts for the newest user message, or for each since the fold if reasoning is bound to them."""
        plan = self.plan
        assert plan.room and plan.fold
        left, tails = plan.room.recall * plan.room.recalls, self.tails
        if plan.bound:
            for position in user_turns_after(plan.history, max(self.cut, plan.fold.newest)):
                if text := self._recalled(position, min(left, plan.room.recall), None):
                    tails[position] = text
                    left -= self.workspace.tokenizer.count(text) + RECALL_FRAME
        else:
            for position in self.positions[-1:]:
                if plan.history.role(position) is Role.USER and (text := self._recalled(position, left, self.message)):
                    tails[position] = text
        if tails:
            self.actions.append(Action.RECALL)

    def _recalled(self, asked: int, tokens: int, shown: Item | None) -> str:
        """Returns excerpts that match the message at `asked`, leaving out those that the ledger `shown` holds."""
        plan, workspace, room = self.plan, self.workspace, tokens - RECALL_FRAME
        if tokens < SMALLEST_RECALL or self.cut == self.start:
            return ""
        return workspace.memoised(
            ("recalled", plan.history.chain[asked + 1], room, shown and shown.digest, *fold_key(plan, workspace)),
            lambda: recall(plan.quotable, plan.folded, asked, room, shown.text if shown else "", workspace),
            len,
            of_fold=plan.bound,  # Otherwise no later request repeats it.
        )

    def _add_tail(self, text: str) -> None:
        """Adds it after the last user message or tool result, since whatever follows that has to stay last."""
        history, editable = self.plan.history, self.positions[self._index(self.plan.frozen) :]
        hosts = (at for at in editable[::-1] if history.role(at) in (Role.USER, Role.TOOL) and history.settled[at + 1])
        last_spoken = (at + 1 for at in editable[::-1] if history.role(at) is not Role.SYSTEM)
        host = next(chain(hosts, last_spoken), max(self.plan.frozen, self.cut))
        self.tails[host] = f"{self.tails[host]}\n\n{text}" if host in self.tails else text

    def _remind(self) -> None:
        """Adds the reminder as far from a tool's output as the model allows without ending its reasoning."""
        reminder, editor = self.plan.reminder, self.editor
        if not (reminder and reminder.text):
            return
        api, profile, index = self.plan.original.api, self.plan.policy.profile, self._index(reminder.position - 1)
        host = self.recent[index]
        if api in profile.system_turns_on or host.role is Role.SYSTEM:
            forms: tuple[Item, ...] = (host, editor.system_message(reminder.text))
        elif api in profile.text_after_results_on:
            forms = editor.joined(host, editor.user_message(reminder.text))
        else:
            forms = editor.with_tail(host, reminder.text, lasting=True)
        self.recent.splice(index, index + 1, forms)
        self.positions[index : index + 1] = [reminder.position - 1] * len(forms)
        self.actions.append(Action.REMIND)

    def _drop_reasoning(self) -> None:
        """Removes signed reasoning that saw withheld text, and any stale reasoning that the vendor would refuse."""
        plan, until, is_droppable = self.plan, 0, self.plan.original.traits.drops_stale_reasoning
        if plan.original.api in plan.policy.profile.binds_reasoning_on:
            turns = plan.history.user_turns
            until = min(plan.withholding.end, turns[-1]) if plan.withholding and turns else 0
            if not is_droppable:
                # Nothing tells which reasoning came before a change to the head, or to a document's status.
                undated = plan.policy.preamble or plan.document_status or Action.CAP_RESULTS in plan.actions
                until = len(self.items) if undated else plan.fold.trigger if plan.fold else 0
        refused = 0 if is_droppable else plan.policy.learned.stale_until
        if not (until := max(until, refused)):
            return
        stretches: list[tuple[list[Item] | Items, int, int]]
        stretches = [(self.bridge, 0, len(self.bridge)), (self.recent, self._index(plan.frozen), self._index(until))]
        for items, start, end in stretches:
            for index, item in enumerate(items[start:end], start):
                if any(part.kind is Kind.SIGNED for part in item.parts):
                    items[index] = self.editor.without_reasoning(item)
                    if refused and Action.DROP_STALE_REASONING not in self.actions:
                        self.actions.append(Action.DROP_STALE_REASONING)

    def _mark(self) -> None:
        plan, conversation = self.plan, self.plan.original
        settings, profile, traits = plan.policy.settings, plan.policy.profile, conversation.traits
        wanted = settings.order.breakpoints and plan.optimises
        if not wanted or conversation.api not in profile.marks_on or conversation.server_held:
            return
        for position, outline in plan.history.outlined():
            if outline.marks and position >= self.cut and (index := self._index(position)) < len(self.recent):
                self.recent[index] = self.recent[index]  # this reads the item, so that its marks can be seen
        items = Items([*self.system, *self.head, *self.bridge]) + self.recent
        system, head = len(self.system), len(self.system) + len(self.head)
        recent = len(items) - len(self.recent)
        ends = list(islice(request_ends(items), 2))
        vendor_marks_end = traits.final_mark is not None and (plan.bound or not self.tails)
        if vendor_marks_end or (ends and items[ends[0]].marks):
            ends = []  # the growing history is marked already
        places = [
            (MarkReach.END, ends[:1]),
            (MarkReach.SYSTEM, [system - 1]),
            (MarkReach.PREVIOUS, [head] if self.ledger else []),
            (MarkReach.PREVIOUS, ends[1:]),
            (MarkReach.PREVIOUS, [head - 1] if self.head else []),
        ]
        positions = [at for reach, found in places if reach <= plan.policy.mark_reach for at in found]
        # Nothing is added to a frozen region, not even a mark.
        frozen = range(sum(bool(item.field) for item in self.system), system + plan.frozen if plan.frozen else 0)
        slots = Slots(profile.max_marks, plan.budget.counted(profile.cache_minimum), traits.final_mark)
        tools, forms = marked(replace(conversation.tools, raw=self.tools), items, positions, frozen, slots, self.editor)
        if tools is not self.tools or forms:
            for index, form in forms.items():
                items[index] = form
            self.tools, self.system, self.head = tools, list(items[:system]), list(items[system:head])
            self.bridge, self.recent = list(items[head:recent]), items[recent:]
            self.actions.append(Action.MARK)

    def _attach_tails(self) -> int:
        """Adds each tail to its item, and returns the tokens that they all take."""
        added = 0
        for position, text in sorted(self.tails.items(), reverse=True):
            index = self._index(position)
            host = [item for item in self.recent[index : index + 1] if item.role is not Role.SYSTEM]
            extended = self.editor.with_tail(host[0], text) if host else (self.editor.user_message(text),)
            added += total_tokens(extended) - total_tokens(host)
            self.recent.splice(index, index + len(host), extended)
        return added

    def _assembled(self) -> Items:
        """User messages that the fold made neighbours are joined, so that speakers still alternate."""
        if self.cut == self.start:
            return Items(self.head) + self.recent
        items, seam, taken = self.head.copy(), [*self.bridge, *self.recent[:1]], 1
        if self.plan.original.traits.system_precedes_reply and self.bridge and self.bridge[-1].role is Role.SYSTEM:
            asked = list(takewhile(lambda item: item.role is Role.USER, self.recent))
            seam, taken = _users_first([*self.bridge, *asked]), len(asked)
        for item in seam:
            if len(items) > self.plan.frozen and items[-1].role is item.role is Role.USER:
                items[-1:] = self.editor.joined(items[-1], item)
            else:
                items.append(item)
        return Items(items) + self.recent[taken:]

    def _report(self, items: Items, tail: int, rewritten: bool) -> Shaped:
        plan, budget, conversation = self.plan, self.plan.budget, self.plan.original
        outside = conversation.tools.tokens + conversation.schema_tokens + total_tokens(self.system)
        untouched = not self.actions
        total = outside + (plan.history.tokens() if untouched else items.tokens())
        head, ledger = outside + plan.history.tokens(0, self.start), self.ledger.tokens if self.ledger else 0
        head, ledger, tail = (budget.estimate(tokens) for tokens in (head, ledger, tail))
        overflows = self._check_budget(total)
        return Shaped(
            system=tuple(self.system),
            tools=self.tools,
            items=items,
            changed=not untouched,
            layout=Layout(head, ledger, max(0, budget.estimate(total) - head - ledger - tail), tail),
            bulk=self._bulk(),
            budget=budget.in_force,
            system_digest=digest_of(b"".join([item.digest for item in plan.system])),
            document_status=plan.document_status,
            withholding=plan.withholding,
            bound=plan.bound,
            cut=self.cut,
            trigger=plan.fold.trigger if plan.fold else 0,
            folds=plan.fold.number if plan.fold else 0,
            reads=plan.reads,
            notes=note_counts(plan),
            unbinds=(plan.bound and (rewritten or plan.was_optimised)) or plan.policy.learned.stale_until > 0,
            ledger=self.ledger,
            vendor_threshold=budget.vendor_threshold,
            overflows=overflows,
            volatile_in_head=plan.volatile_in_head,
            actions=tuple(self.actions),
            warnings=tuple(self.warnings),
        )

    def _bulk(self) -> Bulk:
        plan = self.plan
        if not plan.fold:
            return plan.original.bulk
        return plan.original.head_bulk(self.start) + plan.fold.bulk_at(plan.history, len(self.items))

    def _check_budget(self, total: int) -> bool:
        """Adds the warnings, and returns whether the prompt passes an explicit budget with no excuse."""
        plan, budget = self.plan, self.plan.budget
        if plan.volatile_in_head:
            self.warnings.append(Caution.VOLATILE_HEAD)
        if self.ledger.constraints_dropped if self.ledger else plan.fold and plan.fold.demand.typed:
            self.warnings.append(Caution.CONSTRAINTS_DROPPED)
        if plan.original.server_held and plan.optimises:
            self.warnings.append(Caution.BUDGET_NOT_ENFORCED)
        if not budget.explicit or budget.estimate(total) <= budget.explicit:
            return False
        if plan.original.traits.asks_compaction or budget.vendor_threshold:
            self.warnings.append(Caution.OVER_BUDGET_FOR_COMPACTION)
        elif budget.estimate(total - plan.excused) <= budget.explicit:
            self.warnings.append(Caution.OVER_BUDGET_FROZEN)
        else:
            self.warnings.append(Caution.OVER_BUDGET)
            return not plan.original.server_held
        return False
