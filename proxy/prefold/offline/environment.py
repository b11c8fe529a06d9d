"""Reads the variables that tell SDKs where an API is, and makes new values that point them at prefold."""

from collections.abc import Mapping
from urllib.parse import urlsplit

from prefold.apis.common.description import Vendor
from prefold.config.options import checked_upstream
from prefold.errors import StartupError

VERSIONS = ("/v1", "/v1beta")


def base_url_in(environment: Mapping[str, str], vendor: Vendor) -> str | None:
    urls = {name: url for name in vendor.url_variables if (url := environment.get(name, "").strip())}
    if len({url.rstrip("/") for url in urls.values()}) > 1:  # One server's key would be sent to the other.
        raise StartupError(f"{' and '.join(urls)} name different servers. Unset one, or give --upstream.")
    for name, url in urls.items():
        try:
            return checked_upstream(url)
        except StartupError as error:
            raise StartupError(str(error).replace("--upstream", name)) from None
    return None


def leading_to(proxy_url: str, vendor: Vendor, base_url: str | None) -> dict[str, str]:
    """The new URL ends as the old one did, so each request reaches the very path that it would have."""
    path = urlsplit(base_url).path.rstrip("/") if base_url else vendor.url_version
    version = next((version for version in VERSIONS if path.endswith(version)), "")
    return dict.fromkeys(vendor.url_variables, proxy_url + version)


def bypassing_proxies(environment: Mapping[str, str], host: str) -> dict[str, str]:
    """The variables that keep HTTP_PROXY and its kin from taking requests for `host`. Clients read either spelling."""
    names = ("no_proxy", "NO_PROXY")
    either = next(filter(None, map(environment.get, names)), "")
    lists = {name: (environment.get(name) or either).strip() for name in names}
    return {name: hosts if hosts == "*" else f"{hosts},{host}".lstrip(",") for name, hosts in lists.items()}
