"""The extra steps for a request to a server that is no known vendor's: its real window, and the salt for its cache."""

import dataclasses

from aiohttp import web
from msgspec.structs import replace
from yarl import URL

from prefold.apis.common.refusals import Extra
from prefold.apis.common.routes import Purpose
from prefold.engine.admitting import Prompt
from prefold.engine.preparing import Prepared
from prefold.flow.services import Services
from prefold.request.call import Call
from prefold.request.caller import Destination
from prefold.upstream.headers import headers_for
from prefold.upstream.salts import SALTED_APIS
from prefold.upstream.servers import ServerFacts, is_vendor

MIN_TOKENS_TO_ASK = 256  # where our table has a window, since a shorter prompt fits any


class SelfHosted:
    """Takes those steps for one request. At a vendor, each of them does nothing."""

    def __init__(self, services: Services, request: web.Request, call: Call, destination: Destination) -> None:
        self._services, self._request, self._call, self._destination = services, request, call, destination
        self.applies = not (call.route.cloud or destination.signed_for or is_vendor(destination.base_url))
        self._send = call.effective.settings.cache_salt.send
        self._is_salt_wanted = not call.observed and (
            self._send == "always" or (self._send == "auto" and self.applies and bool(call.policy.document.tenants))
        )
        self._facts = ServerFacts()

    @property
    def has_own_window(self) -> bool:
        return self.applies and bool(self._facts.window or self._call.effective.sets_window)

    async def with_window(self, prompt: Prompt) -> Prompt:
        """Returns the prompt under the window that the server reports, unless the policy sets one."""
        effective = prompt.call.effective
        is_short = effective.profile.window and prompt.tokens < MIN_TOKENS_TO_ASK
        needs_window = not (effective.sets_window or is_short)
        if not (self.applies and (needs_window or (self._is_salt_wanted and self._send == "auto"))):
            return prompt
        self._facts = await self._services.servers.facts(self._destination, self._call.model, self._headers)
        if effective.sets_window or not self._facts.window:
            return prompt
        profile = effective.profile.model_copy(update={"window": self._facts.window})
        return replace(prompt, call=replace(prompt.call, effective=dataclasses.replace(effective, profile=profile)))

    def salted(self, prepared: Prepared, prompt: Prompt, refused: frozenset[Extra]) -> Prepared:
        """A server that has not said what it is gets a salt too, since a refusal costs less than a leak."""
        if not self._is_salt_wanted or self._call.route.purpose is Purpose.COUNT or prepared.refusal:
            return prepared
        is_optional = self._send == "auto"
        is_taken = not is_optional or (self._facts.takes_salt is not False and Extra.SALT not in refused)
        if not (is_taken and self.applies and self._call.api in SALTED_APIS):
            self.note_unsalted("the server is not known to take it")
            return prepared
        body = self._services.salts.salted(prepared.outgoing.body, prompt.split.fields, self._call)
        return replace(prepared, outgoing=replace(prepared.outgoing, body=body), has_optional_salt=is_optional)

    def note_unsalted(self, reason: str) -> None:
        if self._is_salt_wanted:
            self._warn("cache_salt_not_sent", reason=reason, effect="callers share its prefix cache, if it has one")

    def note_answer(self, *, was_cut: bool) -> None:
        if self._facts.may_tell_later:
            self._services.servers.ask_again(self._destination, self._call.model, self._headers)
        if was_cut:
            advice = "the server drops what does not fit; set this model's `window` under `models`"
            self._warn("prompt_truncated", model=self._call.model, advice=advice)

    def _headers(self) -> dict[str, str]:
        return {name.lower(): value for name, value in headers_for(self._request, self._destination).items()}

    def _warn(self, event: str, **fields: str) -> None:
        self._services.notices.warn(event, upstream=URL(self._destination.base_url).host, **fields)
