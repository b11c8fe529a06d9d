"""Checks the documents in a body that is forwarded as it came. A revoked one gets it refused."""

from collections.abc import AsyncIterator, Iterable
from functools import partial

from msgspec.structs import replace

from prefold.apis.documents.fields import ID_KEYS
from prefold.apis.documents.mentions import Windows, mentions_in
from prefold.errors import Refusal
from prefold.flow.bodies import PIECE, pieces_of
from prefold.flow.services import Services
from prefold.request.body_principal import USER_KEYS
from prefold.request.call import Call
from prefold.request.exchange import Exchange
from prefold.request.versions import MAX_DOCUMENTS, check_versions
from prefold_cache_keys.scopes import MAX_LIST_IDS
from prefold_policies.shaping.outcomes import Caution

MAX_UNREAD_DOCUMENTS = 500_000  # a batch is many requests


class UnreadCheck:
    """With `by_users`, each user that the body names is a permission subject of the whole of it."""

    def __init__(self, services: Services, exchange: Exchange, call: Call, *, by_users: bool) -> None:
        self._services, self._exchange, self._call = services, exchange, call
        self._id_keys = ID_KEYS if call.effective.settings.documents.native_ids else ()
        self._user_keys = USER_KEYS if by_users else ()
        self._windows = Windows()
        self._documents, self._users = set(call.caller.documents), set[str]()
        self._unchecked = set(self._documents)

    async def whole(self, pieces: Iterable[bytes]) -> None:
        for piece in pieces:
            await self._search(piece)
        await self._finish()

    async def streamed(self, head: bytes, rest: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        """Checks `head` now. Each later piece is sent only once it and the next one have been checked."""
        for piece in pieces_of(head):
            await self._search(piece)
        await self._check()
        return self._lagging(head, rest)

    async def _lagging(self, held: bytes, rest: AsyncIterator[bytes]) -> AsyncIterator[bytes]:
        gathered = bytearray()
        async for arrived in rest:
            gathered += arrived
            if len(gathered) >= PIECE:
                await self._search(piece := bytes(gathered))
                await self._check()
                yield held
                held, gathered = piece, bytearray()
        await self.whole([bytes(gathered)])
        yield held + gathered

    async def _search(self, piece: bytes, *, is_last: bool = False) -> None:
        window = self._windows.next(piece, is_last)
        search = partial(mentions_in, window, self._id_keys, self._user_keys)
        found = await self._services.threads.run(len(window.text), search)
        self._unchecked |= found.documents - self._documents
        self._documents |= found.documents
        if len(self._users) <= MAX_LIST_IDS:
            self._users |= found.users
        if found.garbled:
            self._refuse("unreadable_body", "prefold cannot tell a document's id: the body is not valid Unicode.")
        if found.doubtful:
            self._exchange.report.warn(Caution.DOUBTFUL_MARKER)
        if len(self._documents) > MAX_UNREAD_DOCUMENTS:
            self._refuse("too_many_documents", f"A body may name at most {MAX_UNREAD_DOCUMENTS} documents.")
            self._documents, self._unchecked = set(), set()

    async def _finish(self) -> None:
        await self._search(b"", is_last=True)
        if self._documents and len(self._users) > MAX_LIST_IDS:
            self._refuse("too_many_documents", f"A body that names documents may name at most {MAX_LIST_IDS} users.")
        elif self._users:
            caller = self._call.caller
            subjects = (*caller.permissions, *((user, None) for user in self._users))
            self._call = replace(self._call, caller=replace(caller, permissions=subjects))
            self._unchecked = set(self._documents)
        await self._check()

    async def _check(self) -> None:
        """Checks the documents found so far, as if a header had declared them."""
        unchecked, self._unchecked = list(self._unchecked), set()
        call, exchange = self._call, self._exchange
        for start in range(0, len(unchecked), MAX_DOCUMENTS):
            group = tuple(unchecked[start : start + MAX_DOCUMENTS])
            if len(exchange.documents) < MAX_DOCUMENTS:  # no record lists more
                exchange.documents = exchange.documents.union(group)
            declaring = replace(call, caller=replace(call.caller, documents=group))
            await check_versions(self._services.stores.versions, declaring, frozenset(), exchange.report, caches=False)

    def _refuse(self, code: str, message: str) -> None:
        self._exchange.report.refuse(self._call, Refusal(400, code, message))
