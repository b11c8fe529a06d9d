"""The two bearer tokens that open the admin routes."""

import hmac
import os
import secrets
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import structlog

from prefold.config.options import Options
from prefold.errors import Refusal, StartupError

if TYPE_CHECKING:  # the command line reads the token too, and has no need of aiohttp
    from aiohttp.web import BaseRequest

TOKEN_FILE = "admin-token"

log = structlog.get_logger()


@dataclass(frozen=True, slots=True, repr=False)
class Tokens:
    admin: str | None
    invalidate: str | None = None
    source: Literal["variable", "file", "terminal"] = "variable"  # where an operator finds the admin token

    def require_admin(self, request: "BaseRequest") -> None:
        if _bears(request, self.admin):
            return
        if _bears(request, self.invalidate):
            raise Refusal(403, "forbidden", "PREFOLD_INVALIDATE_TOKEN opens only the document and permission routes.")
        message = "This route needs `Authorization: Bearer` and PREFOLD_ADMIN_TOKEN, or the data folder's admin-token."
        raise Refusal(401, "invalid_admin_token", message)

    def require_invalidator(self, request: "BaseRequest") -> None:
        if not _bears(request, self.invalidate):
            self.require_admin(request)


def load_tokens(options: Options) -> Tokens:
    admin, invalidate = (options.admin_token or "").strip(), (options.invalidate_token or "").strip()
    if options.redis and not admin:
        raise StartupError("With --redis, set PREFOLD_ADMIN_TOKEN, so that every replica accepts the same token.")
    if admin:
        return Tokens(admin, invalidate, "terminal" if options.prints_admin_token else "variable")
    return Tokens(_kept_token(options.data_dir / TOKEN_FILE), invalidate, "file")


def read_token(path: Path) -> str:
    return path.read_text("utf-8-sig", errors="replace").strip()


def _kept_token(path: Path) -> str | None:
    try:
        if not path.exists():
            _make_token(path)
        return read_token(path)
    except OSError as error:  # Proxied requests are still worth serving.
        log.warning("admin_routes_closed", problem=str(error), advice="set PREFOLD_ADMIN_TOKEN")
        return None


def _make_token(path: Path) -> None:
    """Writes a draft and links it into place, so that one worker wins and none reads half a token."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=path.parent) as draft, suppress(FileExistsError):
        draft.write(secrets.token_hex(24) + "\n")
        draft.flush()
        os.fsync(draft.fileno())
        os.link(draft.name, path)


def _bears(request: "BaseRequest", token: str | None) -> bool:
    scheme, _, shown = request.headers.get("Authorization", "").partition(" ")
    if not token or scheme.lower() != "bearer":
        return False
    return hmac.compare_digest(shown.strip().encode(errors="surrogateescape"), token.encode(errors="surrogateescape"))
