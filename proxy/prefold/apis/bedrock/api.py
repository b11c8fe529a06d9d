"""Claude through Bedrock's InvokeModel: the Messages API under routes and a stream format of its own."""

from prefold.apis.bedrock.cloud import AMAZON, AWS, MODEL, PLAIN_MODEL
from prefold.apis.bedrock.prompt import BedrockFormat
from prefold.apis.bedrock.reply import REPLIES
from prefold.apis.common.description import WireApi
from prefold.apis.common.routes import Purpose
from prefold.apis.messages.api import MESSAGES

# Some ARNs do not say which model they stand for. Then the body shows whether it is Claude.
_OPAQUE_ARN = r"arn:[^/]*:(?:application-inference-profile|provisioned-model)/"
_MAY_BE_CLAUDE = rf"(?=(?:arn:[^/]*/)?[^/]*claude|{_OPAQUE_ARN}){MODEL}"

BEDROCK = WireApi(
    AMAZON,
    BedrockFormat(),
    REPLIES,
    routes={
        rf"/model/{_MAY_BE_CLAUDE}/invoke(?:-with-response-stream)?": Purpose.GENERATE,
        rf"/model/{_MAY_BE_CLAUDE}/count-tokens": Purpose.COUNT,
    },
    plain_routes=rf"/model/{PLAIN_MODEL}/(?:invoke|invoke-with-response-stream|count-tokens)",
    usual_model=MESSAGES.usual_model,
    body_pattern=r'^\s*\{\s*"input"\s*:\s*\{\s*"invokeModel"',  # on the counting route, which Converse shares
    streams_in_url=r"/invoke-with-response-stream$",
    unshaped={r"/invoke(?:-with-response-stream)?": "Only Claude is shaped on this route; Converse takes any model."},
    cloud=AWS,
)
