from prefold.apis.bedrock.prompt import BedrockFormat
from prefold.apis.bedrock.reply import REPLIES
from prefold.apis.common.description import Cloud, Vendor, WireApi
from prefold.apis.common.routes import Purpose
from prefold.apis.messages.api import MESSAGES
from prefold.errors import Refusal

_MODEL = r"(?:arn:[^/]*/)?[^/]+"
_ACTIONS = r"(?:invoke(?:-with-response-stream)?|converse(?:-stream)?|count-tokens)"
# Some ARNs do not say which model they stand for. Then the body shows whether it is Claude.
_OPAQUE_ARN = r"arn:[^/]*:(?:application-inference-profile|provisioned-model)/"
_MAY_BE_CLAUDE = rf"(?=(?:arn:[^/]*/)?[^/]*claude|{_OPAQUE_ARN}){_MODEL}"


def _url_for(path: str) -> str:
    message = "A Bedrock route names no region. Give prefold an upstream: https://bedrock-runtime.REGION.amazonaws.com."
    raise Refusal(400, "no_upstream", message)


BEDROCK = WireApi(
    Vendor("Bedrock", "", key_header="authorization", url_variables=(), account_headers=("x-amz-security-token",)),
    BedrockFormat(),
    REPLIES,
    routes={
        rf"/model/{_MAY_BE_CLAUDE}/invoke(?:-with-response-stream)?": Purpose.GENERATE,
        rf"/model/{_MAY_BE_CLAUDE}/count-tokens": Purpose.COUNT,
    },
    plain_routes=r"/model/(?:arn:[\w:-]+/)?\w[\w.:-]*/(?:invoke|invoke-with-response-stream|count-tokens)",
    usual_model=MESSAGES.usual_model,
    model_in_url=rf"/model/({_MODEL})/{_ACTIONS}$",
    streams_in_url=r"/invoke-with-response-stream$",
    unshaped={
        r"/converse(?:-stream)?": "Bedrock's Converse API is not shaped; InvokeModel is, for Claude.",
        r"/invoke(?:-with-response-stream)?": "Only Claude is shaped on this route.",
    },
    cloud=Cloud(
        "aws",
        routes=rf"/model/{_MODEL}/{_ACTIONS}",
        addresses=r"bedrock-runtime[\w.-]*\.(?:amazonaws\.com|api\.aws)",
        url_for=_url_for,
        signature_scheme="AWS4-",
    ),
)
