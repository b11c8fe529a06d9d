"""Describes the Responses API."""

from prefold.apis.common.description import WireApi
from prefold.apis.common.openai import AZURE_MODEL, OPENAI
from prefold.apis.common.routes import Purpose
from prefold.apis.responses.prompt import ResponsesFormat
from prefold.apis.responses.reply import REPLIES

RESPONSES = WireApi(
    OPENAI,
    ResponsesFormat(),
    REPLIES,
    routes={
        r"/responses": Purpose.GENERATE,
        r"/responses/compact": Purpose.COMPACT,
        r"/responses/input_tokens": Purpose.COUNT,
    },
    plain_routes=r"/responses(?:/compact|/input_tokens)?",
    usual_model="gpt-5.6",
    body_pattern=r'"type"\s*:\s*"(?:input_text|output_text|function_call|custom_tool_call|reasoning)"',
    model_in_url=AZURE_MODEL,
)
