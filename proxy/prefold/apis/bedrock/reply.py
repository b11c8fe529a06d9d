"""Reads Messages replies in Bedrock's frames, and writes errors that both Anthropic's SDKs and AWS's understand."""

import json

from prefold.apis.bedrock.frames import ChunkFrames, write_chunk, write_exception
from prefold.apis.messages.reply import MessagesReplies
from prefold.apis.messages.screen import MessagesScreen
from prefold.apis.replies.events import write_json
from prefold.apis.replies.screening import CallChecker
from prefold.errors import Refusal

_EXCEPTIONS = {
    401: "UnrecognizedClientException",
    403: "AccessDeniedException",
    404: "ResourceNotFoundException",
    429: "ThrottlingException",
    503: "ServiceUnavailableException",
}


class BedrockReplies(MessagesReplies):
    framing = ChunkFrames()

    def screen(self, checker: CallChecker) -> MessagesScreen:
        return MessagesScreen(checker, write_chunk)

    def error_body(self, refusal: Refusal) -> bytes:
        body = json.loads(super().error_body(refusal))
        usual = "InternalServerException" if refusal.status >= 500 else "ValidationException"
        return write_json(
            body | {"__type": _EXCEPTIONS.get(refusal.status, usual), "message": body["error"]["message"]}
        )

    def error_event(self, refusal: Refusal) -> bytes:
        return write_exception("modelStreamErrorException", f"{refusal.code}: {refusal.message}")


REPLIES = BedrockReplies()
