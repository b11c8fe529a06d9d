"""The four adapters."""

from prefold.apis.adapter import Adapter
from prefold.apis.chat.prompt import ChatFormat
from prefold.apis.chat.reply import REPLIES as CHAT_REPLIES
from prefold.apis.gemini.prompt import GeminiFormat
from prefold.apis.gemini.reply import REPLIES as GEMINI_REPLIES
from prefold.apis.messages.prompt import MessagesFormat
from prefold.apis.messages.reply import REPLIES as MESSAGES_REPLIES
from prefold.apis.responses.prompt import ResponsesFormat
from prefold.apis.responses.reply import REPLIES as RESPONSES_REPLIES
from prefold_policies.memo import Memo
from prefold_policies.prompt.conversation import Api


def make_adapters(items: Memo, counts: Memo) -> dict[Api, Adapter]:
    pairs = [
        (ChatFormat(), CHAT_REPLIES),
        (ResponsesFormat(), RESPONSES_REPLIES),
        (MessagesFormat(), MESSAGES_REPLIES),
        (GeminiFormat(), GEMINI_REPLIES),
    ]
    return {format.api: Adapter(format, replies, items, counts) for format, replies in pairs}
