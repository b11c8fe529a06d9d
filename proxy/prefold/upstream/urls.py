"""Joins an upstream's base URL and a client's path and query."""

import re
from functools import lru_cache
from urllib.parse import unquote_plus

from yarl import URL

from prefold.apis.registry import CREDENTIAL_PARAMETERS
from prefold.request.caller import Destination

_VERSIONED_BASE = re.compile(r"/v\d+\w*(/openai)?$|/deployments/[^/]+$")
# Paths that start at the server's root: those with a version, and the routes that self-hosted servers have beside /v1.
_OWN_ROOT = re.compile(
    r"/(v\d+\w*|openai|upload|download|api|(de)?tokenize|tokenizer_info|apply-template|props|slots|infill|completion"
    r"|embedding|lora-adapters|generate|pooling|classify|invocations|health\w*|ping|version|(get_)?(model|server)_info)"
    r"(/|$)"
)


def url_for(destination: Destination, raw_path: str, raw_query: str) -> URL:
    url = _joined(destination.base_url, raw_path)
    if not raw_query:
        return url
    pairs = raw_query.split("&")
    if destination.held_key:
        pairs = [pair for pair in pairs if unquote_plus(pair.partition("=")[0]) not in CREDENTIAL_PARAMETERS]
    given = {pair.partition("=")[0] for pair in pairs}
    pairs += [pair for pair in url.raw_query_string.split("&") if pair and pair.partition("=")[0] not in given]
    return URL.build(
        scheme=url.scheme, authority=url.raw_authority, path=url.raw_path, query_string="&".join(pairs), encoded=True
    )


@lru_cache(maxsize=256)
def _joined(base_url: str, path: str) -> URL:
    """An upstream and a client may each name the API's version; it must come out once."""
    base = URL(base_url)
    prefix = base.raw_path.rstrip("/")
    if _OWN_ROOT.match(path) and prefix.endswith(("/v1", "/v1beta")):
        prefix = prefix.rpartition("/")[0]
    elif _VERSIONED_BASE.search(prefix) and path.startswith("/v1/"):
        path = path.removeprefix("/v1")
    elif not prefix and path.startswith("/messages"):  # Vercel's SDK expects ANTHROPIC_BASE_URL to end in the version
        prefix = "/v1"
    if prefix.endswith("/openai") and path.startswith("/openai/"):
        prefix = prefix.removesuffix("/openai")
    return URL.build(
        scheme=base.scheme,
        authority=base.raw_authority,
        path=prefix + path,
        query_string=base.raw_query_string,
        encoded=True,
    )
