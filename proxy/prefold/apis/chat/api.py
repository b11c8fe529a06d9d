"""Describes the Chat Completions API."""

from prefold.apis.chat.prompt import ChatFormat
from prefold.apis.chat.reply import REPLIES
from prefold.apis.common.description import WireApi
from prefold.apis.common.openai import AZURE_MODEL, OPENAI
from prefold.apis.common.routes import Purpose

CHAT = WireApi(
    OPENAI,
    ChatFormat(),
    REPLIES,
    routes={r"/chat/completions": Purpose.GENERATE},
    plain_routes=r"/chat/completions",
    usual_model="gpt-5.6",
    body_pattern=r'"role"\s*:\s*"(?:system|developer|tool|function)"|"(?:tools|tool_calls)"\s*:',
    model_in_url=AZURE_MODEL,
    unshaped={
        r"/api/(?:chat|generate)": "Ollama's own API is not shaped; its OpenAI-compatible /v1/chat/completions is."
    },
)
