"""Finds the id that a client gives its conversation. A header and the body give the same id where both have one."""

import re

from multidict import MultiMapping

from prefold.apis.common.format import Fields
from prefold.apis.common.parts import as_dict, as_text
from prefold_policies.prompt.item import digest_of

MAX_ID_CHARS = 128

_HEADERS = (
    "x-claude-code-session-id",
    *("session-id", "session_id", "thread-id"),  # Codex
    *("x-session-id", "x-opencode-session-id"),
    "x-litellm-session-id",
)
# Claude Code's `metadata.user_id` is a JSON object in a string, or in older versions user_…_session_….
_IN_USER_ID = re.compile(r'(?:"session_id"\s*:\s*"|_session_)([^"]+)')
# Codex and opencode send their id as the cache key. Many applications send one key for all their conversations.
_AGENT_ID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|ses_\w+", re.ASCII | re.IGNORECASE)


def id_in_headers(headers: MultiMapping[str], names: str) -> str | None:
    """`names` joins the headers' names in lower case. Looking there first spares most requests a search."""
    if "session" in names or "thread" in names:
        for name in _HEADERS:
            if found := bounded_id(headers.get(name, "")):
                return found
    return None


def id_in_body(fields: Fields) -> str | None:
    user_id = as_text(as_dict(fields.value("metadata")).get("user_id")) if "metadata" in fields else ""
    if user_id and (session := _IN_USER_ID.search(user_id)):
        return bounded_id(session[1])
    if named := fields.value("session_id", "conversation"):  # OpenRouter's field, and the one of Responses
        return bounded_id(as_text(named) or as_text(as_dict(named).get("id")))
    key = cache_key_in(fields)
    return bounded_id(key) if key and _AGENT_ID.fullmatch(key) else None


def cache_key_in(fields: Fields) -> str:
    return as_text(fields.value("prompt_cache_key")) if "prompt_cache_key" in fields else ""


def bounded_id(text: str) -> str | None:
    """Replaces an id that is too long, or is not plain text on one line, with its digest."""
    text = text.strip()
    if len(text) <= MAX_ID_CHARS and text.isprintable():
        return text or None
    return "id-" + digest_of(text.encode(errors="surrogatepass")).hex()
