"""Describes Bedrock's Converse API."""

from prefold.apis.bedrock.cloud import AMAZON, AWS, MODEL, PLAIN_MODEL
from prefold.apis.common.description import WireApi
from prefold.apis.common.routes import Purpose
from prefold.apis.converse.prompt import ConverseFormat
from prefold.apis.converse.reply import REPLIES

CONVERSE = WireApi(
    AMAZON,
    ConverseFormat(),
    REPLIES,
    routes={rf"/model/{MODEL}/converse(?:-stream)?": Purpose.GENERATE, rf"/model/{MODEL}/count-tokens": Purpose.COUNT},
    plain_routes=rf"/model/{PLAIN_MODEL}/(?:converse|converse-stream|count-tokens)",
    usual_model="global.anthropic.claude-sonnet-5-5",
    # One of its own keys, or a text block that has no `type`.
    body_pattern=(
        r'"(?:converse|toolSpec|toolUse|toolResult|inferenceConfig|cachePoint|reasoningContent)"\s*:\s*\{'
        r'|"content"\s*:\s*\[\s*\{\s*"text"\s*:\s*"(?:[^"\\]|\\.)*+"\s*\}'
    ),
    streams_in_url=r"/converse-stream$",
    cloud=AWS,
)
