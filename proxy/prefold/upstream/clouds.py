"""Signs requests with the proxy's own identity in a cloud.

The clouds' libraries are optional and slow to import, and they block while they find or renew credentials. So they
are imported at first use, and run in threads of their own, where a slow token service holds up nothing else.
"""

import asyncio
import os
import re
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from threading import Lock
from typing import Any

import structlog
from multidict import CIMultiDict
from yarl import URL

from prefold.errors import Refusal, describe

WAIT_SECONDS = 30
THREADS = 2  # for each cloud

_AWS_REGION = re.compile(r"\.([a-z]+(?:-[a-z]+)+-\d+)\.")
_GOOGLE_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]

log = structlog.get_logger()


class _Aws:
    def __init__(self) -> None:
        self._lock = Lock()
        self._session: Any = None

    def headers(self, method: str, url: URL, body: bytes) -> dict[str, str]:
        from botocore.auth import SigV4Auth
        from botocore.awsrequest import AWSRequest
        from botocore.exceptions import NoCredentialsError, NoRegionError
        from botocore.session import Session

        with self._lock:
            self._session = self._session or Session()
            credentials = self._session.get_credentials()
        if credentials is None:
            raise NoCredentialsError
        host = url.host or ""
        named = _AWS_REGION.search(host)
        region = named[1] if named else os.environ.get("AWS_REGION") or self._session.get_config_variable("region")
        if not region:
            raise NoRegionError
        request = AWSRequest(method, str(url), data=body)
        service = "bedrock-mantle" if host.startswith("bedrock-mantle.") else "bedrock"
        SigV4Auth(credentials.get_frozen_credentials(), service, region).add_auth(request)
        return dict(request.headers)


class _Google:
    def __init__(self) -> None:
        self._lock = Lock()
        self._credentials: Any = None

    def headers(self, method: str, url: URL, body: bytes) -> dict[str, str]:
        import google.auth
        from google.auth.transport.requests import Request

        headers: dict[str, str] = {}
        with self._lock:
            self._credentials = self._credentials or google.auth.default(_GOOGLE_SCOPES)[0]
            if not self._credentials.valid:
                self._credentials.refresh(Request())
            self._credentials.apply(headers)
        return headers


class CloudSigner:
    def __init__(self) -> None:
        self._identities: dict[str, _Aws | _Google] = {"aws": _Aws(), "google": _Google()}
        self._threads = {cloud: ThreadPoolExecutor(THREADS, f"prefold-{cloud}") for cloud in self._identities}

    async def signed(
        self, cloud: str, method: str, url: URL, headers: Mapping[str, str], body: bytes
    ) -> Mapping[str, str]:
        sign = self._identities[cloud].headers
        try:
            async with asyncio.timeout(WAIT_SECONDS):
                proof = await asyncio.get_running_loop().run_in_executor(self._threads[cloud], sign, method, url, body)
        except Exception as error:  # each library has many, and their messages may quote a token service's reply
            log.error("cloud_credentials_failed", cloud=cloud, error=describe(error))
            message = f"prefold could not sign with its {cloud} credentials ({type(error).__name__})."
            raise Refusal(503, "cloud_credentials_unavailable", message) from None
        # AWS refuses a header of its own that the signature does not cover.
        signed = CIMultiDict((name, value) for name, value in headers.items() if not name.lower().startswith("x-amz-"))
        signed.update(proof)
        return signed

    def close(self) -> None:
        for threads in self._threads.values():
            threads.shutdown(wait=False, cancel_futures=True)
