"""Describes the Gemini API and its vendor."""

from prefold.apis.common.description import NAME, Vendor, WireApi
from prefold.apis.common.routes import Purpose
from prefold.apis.gemini.prompt import GeminiFormat
from prefold.apis.gemini.reply import REPLIES

GOOGLE = Vendor(
    "Gemini",
    "https://generativelanguage.googleapis.com",
    key_header="x-goog-api-key",
    url_variables=("GOOGLE_GEMINI_BASE_URL",),
    key_parameter="key",
    account_headers=("x-goog-user-project", "x-goog-quota-user"),
    # Google's APIs take each of those headers, and further credentials, in the query too.
    account_parameters=(
        *("$userProject", "userProject", "$quotaUser", "quotaUser"),
        *("$key", "access_token", "$access_token", "oauth_token", "$oauth_token", "bearer_token"),
    ),
    own_paths=("/v1beta", "/upload/"),
    chat_path="/v1beta/openai/chat/completions",
)

GEMINI = WireApi(
    GOOGLE,
    GeminiFormat(),
    REPLIES,
    routes={r"/[^/]+:(?:stream)?generateContent": Purpose.GENERATE, r"/[^/]+:countTokens": Purpose.COUNT},
    plain_routes=rf"(?:/(?:models|tunedModels)/{NAME})?:(?:generateContent|streamGenerateContent|countTokens)",
    usual_model="gemini-3.5-flash",
    body_pattern=r'^\[\s*\{[^{\[]*"parts"\s*:',
    model_in_url=r"/(?:models|tunedModels|endpoints)/([^/]+):\w+$",
    streams_in_url=r":streamGenerate",
    unshaped={r"/interactions": "Gemini's Interactions API is not shaped; generateContent is."},
)
