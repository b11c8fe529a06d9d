"""Describes the Messages API and its vendor."""

from prefold.apis.common.description import Vendor, WireApi
from prefold.apis.common.routes import Purpose
from prefold.apis.messages.prompt import MessagesFormat
from prefold.apis.messages.reply import REPLIES

ANTHROPIC = Vendor(
    "Anthropic",
    "https://api.anthropic.com",
    key_header="x-api-key",
    url_variables=("ANTHROPIC_BASE_URL",),
    account_headers=("anthropic-workspace-id", "anthropic-user-profile-id"),
    own_headers=("anthropic-version",),
    own_paths=("/v1/messages",),
)

MESSAGES = WireApi(
    ANTHROPIC,
    MessagesFormat(),
    REPLIES,
    routes={r"(?:^|/v\d\w*)/messages": Purpose.GENERATE, r"/messages/count_?tokens": Purpose.COUNT},
    plain_routes=r"/messages(?:/count_tokens)?",
    usual_model="claude-sonnet-5-5",
    body_pattern=r'"type"\s*:\s*"(?:tool_use|tool_result|thinking|redacted_thinking)"|"input_schema"\s*:',
    own_models=r"(?i)claude",
)
