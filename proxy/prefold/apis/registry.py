"""The APIs that prefold speaks, and what holds for all of them together."""

from prefold.apis.chat.api import CHAT
from prefold.apis.gemini.api import GEMINI
from prefold.apis.messages.api import MESSAGES
from prefold.apis.openai import AZURE_KEY_HEADER, OPENAI, is_azure
from prefold.apis.responses.api import RESPONSES
from prefold_policies.prompt.conversation import Api

APIS = {wire.format.api: wire for wire in (CHAT, RESPONSES, MESSAGES, GEMINI)}
VENDORS = tuple(dict.fromkeys(wire.vendor for wire in APIS.values()))

KEY_HEADERS = frozenset({AZURE_KEY_HEADER, *(vendor.key_header for vendor in VENDORS)})
KEY_PARAMETERS = frozenset(vendor.key_parameter for vendor in VENDORS if vendor.key_parameter)
CREDENTIAL_HEADERS = (*sorted(KEY_HEADERS), *(name for vendor in VENDORS for name in vendor.account_headers))


def key_header_for(api: Api, base_url: str, path: str) -> str:
    vendor = APIS[api].vendor
    return AZURE_KEY_HEADER if vendor is OPENAI and is_azure(base_url, path) else vendor.key_header
