"""Reading back, as a step of a plan: which asks are answered and at what length, and what the ledger says of it."""

from typing import TYPE_CHECKING

from prefold_policies.compact.readback.answering import answered
from prefold_policies.compact.readback.hint import hint_for
from prefold_policies.compact.readback.rounds import rounds_in
from prefold_policies.prompt.conversation import History
from prefold_policies.shaping.outcomes import Action
from prefold_policies.workspace import Workspace

if TYPE_CHECKING:
    from prefold_policies.shaping.plan import Plan


def answer_asks(plan: "Plan", sources: History, workspace: Workspace) -> None:
    """`sources` is the history once it is withheld, and before any result is cut short."""
    settings, budget = plan.policy.settings.read_back, plan.budget
    if not settings.enabled or plan.original.traits.server_held:  # source ids would count from the wrong turn
        return
    if not (rounds := [each for each in rounds_in(plan.original.history) if each.reads[0].position >= plan.frozen]):
        return
    most = min(settings.max_tokens, int(settings.share * budget.in_force)) if budget.in_force else settings.max_tokens
    forms = answered(sources, plan.history, rounds, budget.counted(most), workspace)
    plan.history, plan.answers = plan.history.replaced(forms), tuple(forms)
    plan.actions += (Action.READ_BACK,)
    if rounds[-1].is_newest:
        plan.reads = sum([len(read.ask.wanted) for read in rounds[-1].reads])


def hint_of(plan: "Plan") -> str:
    """From the tools that the model could see at the fold, so that one loaded since leaves the ledger as it is."""
    if not (plan.fold and plan.policy.settings.read_back.enabled):
        return ""
    loaded = [name for at, note in plan.history.noted() if at < plan.fold.trigger for name in note.loads]
    return hint_for((*plan.original.tools.names, *loaded))
