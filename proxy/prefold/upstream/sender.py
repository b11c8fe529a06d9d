"""Sends a request on, signed if it goes to a cloud whose credentials prefold holds."""

from collections.abc import Mapping

from yarl import URL

from prefold.upstream.client import Content, HttpClient, Reply
from prefold.upstream.clouds import CloudSigner


class Sender:
    def __init__(self, idle_seconds: float) -> None:
        self._client = HttpClient(idle_seconds)
        self._signer = CloudSigner()

    async def send(
        self,
        method: str,
        url: URL,
        headers: Mapping[str, str],
        body: Content,
        *,
        decode: bool,
        signed_for: str | None = None,
    ) -> Reply:
        """`signed_for` is a cloud, whose signature needs the whole body."""
        if signed_for:
            headers = await self._signer.signed(
                signed_for, method, url, headers, body if isinstance(body, bytes) else b""
            )
        return await self._client.send(method, url, headers, body, decode=decode)

    async def close(self) -> None:
        self._signer.close()
        await self._client.close()
