"""Shapes requests inside the caller's own process, with no proxy."""

import json
import logging
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from prefold.apis.adapter import Outgoing
from prefold.apis.documents.mentions import Windows, mentions_in
from prefold.apis.parsing.conversation_ids import bounded_id
from prefold.apis.registry import api_named
from prefold.apis.routing.paths import reply_route
from prefold.config.policy_file import load_policy
from prefold.engine.admitting import open_call, read_prompt
from prefold.engine.preparing import inputs_of, prepare
from prefold.engine.shaper import Shaper
from prefold.errors import Refusal
from prefold.request.caller import Caller
from prefold.request.report import Report
from prefold_policies.enforce.withhold import DocumentStatus
from prefold_policies.policy.document import DEFAULT_TENANT
from prefold_policies.policy.settings import Mode, Settings
from prefold_policies.shaping.outcomes import Caution

log = logging.getLogger("prefold")


@dataclass(frozen=True, slots=True)
class ShapedRequest:
    body: bytes = field(repr=False)
    headers: dict[str, str]  # to add; where the request has one of these already, join the values with a comma
    tokens_received: int | None  # None, as is the next, for a body that could not be read
    tokens_sent: int | None
    actions: tuple[str, ...]
    warnings: tuple[str, ...]


class Engine:
    """Shapes requests as the proxy would. Make one and keep it: it remembers its work, and threads may share it."""

    def __init__(self, policy: str | os.PathLike[str] | None = None, budget: int | None = None) -> None:
        """`policy` is a file, which is read once. Raises PolicyError for a mistake in it."""
        if budget is not None and (type(budget) is not int or budget <= 0):
            raise ValueError(f"budget must be a whole number of tokens above 0, not {budget!r}")
        self._policy = load_policy(None if policy is None else Path(policy), budget=budget)
        _refuse_guards(self._policy.document.defaults)
        self._shaper = Shaper()

    def shape(
        self,
        body: bytes | Mapping[str, Any],
        api: str = "chat",
        *,
        model: str | None = None,
        tenant: str | None = None,
        principal: str | None = None,
        conversation: str | None = None,
    ) -> ShapedRequest:
        """Raises Refusal where the proxy refuses.

        `model` is for a request that names it in the URL, as Gemini's do, and `conversation` for an id in a header.
        """
        wire, report = api_named(api), Report()
        caller, route = self._caller(tenant, principal), reply_route(wire, model or "")
        caller = replace(caller, conversation_id=bounded_id(conversation or ""))
        opened = open_call(self._shaper, self._policy, caller, route, wire, _as_bytes(body))
        _refuse_guards(opened.call.effective.settings)
        try:
            if not (prompt := read_prompt(self._shaper, opened, report)):
                if mentions_in(Windows().next(opened.body, is_last=True)).documents:
                    report.warn(Caution.DOCUMENTS_UNCHECKED)
                return _result(Outgoing(opened.body), None, None, report)
            _refuse_guards(prompt.call.effective.settings)
            if prompt.declared.documents:
                report.warn(Caution.DOCUMENTS_UNCHECKED)
            prepared = prepare(self._shaper, prompt, inputs_of(prompt, DocumentStatus()), report, ask_for_usage=False)
        finally:
            for fault in report.faults:
                log.error("failed_open in %s: %s", fault.step, fault.error)
        if prepared.refusal:
            raise prepared.refusal
        return _result(prepared.outgoing, prompt.tokens, prepared.tokens, report)

    def _caller(self, tenant: str | None, principal: str | None) -> Caller:
        tenants = self._policy.document.tenants
        if tenant in tenants:
            return Caller(tenant or "", "", known=True, principal=principal)
        if not self._policy.admits_unknown_keys or (tenants and tenant not in (None, DEFAULT_TENANT)):
            raise Refusal(401, "invalid_api_key", f"`tenant` must be one of the policy's tenants, not {tenant!r}.")
        return Caller(tenant or DEFAULT_TENANT, "", principal=principal)


def _as_bytes(body: bytes | Mapping[str, Any]) -> bytes:
    if isinstance(body, bytes):
        return body
    if not isinstance(body, Mapping):
        raise TypeError(f"body must be bytes or a dict, not {type(body).__name__}")
    # Half of an emoji has no UTF-8. Its backslash form is the very escape that JSON has for it.
    return json.dumps(dict(body), ensure_ascii=False, separators=(",", ":")).encode("utf-8", "backslashreplace")


def _refuse_guards(settings: Settings) -> None:
    if settings.guards and settings.mode is not Mode.OBSERVE:
        message = "The policy has guards, which check replies. The Engine sees none: use the proxy, or another policy."
        raise Refusal(400, "guard_not_enforceable", message)


def _result(outgoing: Outgoing, received: int | None, sent: int | None, report: Report) -> ShapedRequest:
    headers: dict[str, str] = {}
    for name, value in outgoing.headers:
        headers[name] = f"{headers[name]},{value}" if name in headers else value
    return ShapedRequest(
        outgoing.body, headers, received, sent, tuple(map(str, report.actions)), tuple(map(str, report.warnings))
    )
