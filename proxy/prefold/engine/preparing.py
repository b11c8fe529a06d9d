"""Turns a prompt into the bytes to send. A failed optimisation is skipped, and a failed rule refuses the request."""

import dataclasses

from msgspec import Struct
from msgspec.structs import replace

from prefold.apis.adapter import Outgoing
from prefold.apis.common.routes import Purpose
from prefold.engine.admitting import Prompt, note_failure
from prefold.engine.overflow import too_long
from prefold.engine.shaper import Inputs, Shaper
from prefold.errors import Refusal
from prefold.request.report import Report, Stage
from prefold_policies.enforce.withhold import CannotWithhold, DocumentStatus, check_withheld
from prefold_policies.policy.settings import Mode
from prefold_policies.proposals.findings import Findings
from prefold_policies.shaping.budget import budget_for
from prefold_policies.shaping.outcomes import Caution
from prefold_policies.shaping.shaped import Shaped

_NOTHING_FOUND = Findings()


class Prepared(Struct, frozen=True):
    outgoing: Outgoing
    tokens: int  # of what is sent
    shaped: Shaped | None  # in observe mode, what would have been sent
    refusal: Refusal | None = None  # returned and not raised, so that the record can show the prompt behind it
    has_optional_salt: bool = False  # the proxy added a `cache_salt` that the policy does not insist on


def inputs_of(prompt: Prompt, document_status: DocumentStatus, findings: Findings = _NOTHING_FOUND) -> Inputs:
    return Inputs(prompt.conversation, prompt.call.effective, document_status, prompt.call.caller.budget, findings)


def prepare(shaper: Shaper, prompt: Prompt, inputs: Inputs, report: Report, *, ask_for_usage: bool) -> Prepared:
    call, shaped, refusal = prompt.call, None, None
    try:
        shaped = _checked(prompt, _shape(shaper, inputs, report), inputs.document_status)
        report.warn(*shaped.warnings)
        _hold_to_budget(prompt, shaped)
        outgoing = shaper.adapter_for(call.route, call.api, call.effective).write(
            prompt.split, call.route, prompt.conversation, shaped, inputs.policy.settings, ask_for_usage=ask_for_usage
        )
        report.did(call, *shaped.actions, *outgoing.actions)
        if not call.observed:
            report.warn(*[Caution.DOCUMENT_WITHHELD] * bool(inputs.document_status.withheld))
            return Prepared(outgoing, shaped.layout.total, shaped)
    except CannotWithhold as error:
        refusal = Refusal(403, "document_revoked", str(error))
    except Refusal as refused:
        refusal = refused
    except Exception as error:  # even in doing the least that the policy asks
        shaped, failure = None, note_failure(Stage.WRITE, error, report)
        if inputs.policy.restricts or inputs.document_status or inputs.asked_budget:
            refusal = failure
    if refusal and report.excuses(call, refusal):
        refusal = None
    return Prepared(Outgoing(prompt.split.whole_body), prompt.tokens, shaped, refusal)


def _shape(shaper: Shaper, inputs: Inputs, report: Report) -> Shaped:
    """After a failure, it tries again with only what the policy requires, and never folds."""
    policy = inputs.policy
    try:
        return shaper.shape(inputs)
    except CannotWithhold:
        raise
    except Exception as error:
        if policy.after_failure:
            raise
        failure = note_failure(Stage.SHAPE, error, report)
    settings = policy.settings.model_copy(update={"mode": Mode.POLICY_ONLY})
    bare = dataclasses.replace(policy, settings=settings, after_failure=True)
    shaped = _shape(shaper, replace(inputs, policy=bare, findings=_NOTHING_FOUND), report)
    budget = budget_for(inputs.conversation, policy, inputs.asked_budget).explicit
    overflows = bool(budget and shaped.layout.total > budget)
    if overflows and failure.status == 400 and policy.settings.budget.on_overflow == "reject":
        raise failure  # "too long" would send the client after the wrong mistake
    return replace(shaped, budget=budget, overflows=overflows, warnings=(Caution.OVER_BUDGET,) * overflows)


def _checked(prompt: Prompt, shaped: Shaped, document_status: DocumentStatus) -> Shaped:
    """Makes sure that no withheld document is about to be sent, whatever the earlier steps have done."""
    if document_status.withheld:
        if left := document_status.withheld & prompt.declared.in_fields:
            raise CannotWithhold(left, "it is named outside the system text and the history")
        native_ids = prompt.call.effective.settings.documents.native_ids
        check_withheld((*shaped.system, *shaped.items), document_status.withheld, native_ids)
    return shaped


def _hold_to_budget(prompt: Prompt, shaped: Shaped) -> None:
    rejects = prompt.call.effective.settings.budget.on_overflow == "reject"
    if shaped.overflows and rejects and prompt.call.route.purpose is not Purpose.COUNT:
        raise too_long(prompt, shaped)
