"""What all of Bedrock's wire formats share: its routes, its credentials and its addresses."""

from prefold.apis.common.description import Cloud, Vendor
from prefold.errors import Refusal

MODEL = r"(?:arn:[^/]*/)?[^/]+"  # a model's id or an ARN, in a decoded path
PLAIN_MODEL = r"(?:arn:[\w:-]+/)?\w[\w.:-]*"  # the same, with no character that AWS does not use

_ACTIONS = r"(?:invoke(?:-with-response-stream)?|converse(?:-stream)?|count-tokens)"


def _url_for(path: str) -> str:
    message = "A Bedrock route names no region. Give prefold an upstream: https://bedrock-runtime.REGION.amazonaws.com."
    raise Refusal(400, "no_upstream", message)


AMAZON = Vendor(
    "Bedrock",
    "",
    key_header="authorization",
    url_variables=(),
    account_headers=("x-amz-security-token", "x-amzn-bedrock-projectidentifier"),
    chat_path="/openai/v1/chat/completions",
)

AWS = Cloud(
    "aws",
    routes=rf"/model/{MODEL}/{_ACTIONS}",
    model_in_url=rf"/model/({MODEL})/{_ACTIONS}$",
    addresses=r"bedrock-runtime[\w.-]*\.(?:amazonaws\.com|api\.aws)",
    url_for=_url_for,
    signature_scheme="AWS4-",
)
