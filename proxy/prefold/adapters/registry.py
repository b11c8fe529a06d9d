"""The four adapters."""

from prefold.adapters.adapter import Adapter
from prefold.adapters.chat.prompt import ChatFormat
from prefold.adapters.chat.reply import REPLIES as CHAT_REPLIES
from prefold.adapters.gemini.prompt import GeminiFormat
from prefold.adapters.gemini.reply import REPLIES as GEMINI_REPLIES
from prefold.adapters.messages.prompt import MessagesFormat
from prefold.adapters.messages.reply import REPLIES as MESSAGES_REPLIES
from prefold.adapters.responses.prompt import ResponsesFormat
from prefold.adapters.responses.reply import REPLIES as RESPONSES_REPLIES
from prefold_policies.conversation import Api
from prefold_policies.memo import Memo


def make_adapters(items: Memo, counts: Memo) -> dict[Api, Adapter]:
    pairs = [
        (ChatFormat(), CHAT_REPLIES),
        (ResponsesFormat(), RESPONSES_REPLIES),
        (MessagesFormat(), MESSAGES_REPLIES),
        (GeminiFormat(), GEMINI_REPLIES),
    ]
    return {format.api: Adapter(format, replies, items, counts) for format, replies in pairs}
