"""Lists the fields in which each API carries documents."""

from prefold.apis.chat import documents as chat
from prefold.apis.converse import documents as converse
from prefold.apis.gemini import documents as gemini
from prefold.apis.messages import documents as messages
from prefold.apis.responses import documents as responses
from prefold_policies.prompt.conversation import Api

DOCUMENT_FIELDS = {
    Api.CHAT: chat.DOCUMENTS,
    Api.RESPONSES: responses.DOCUMENTS,
    Api.MESSAGES: messages.DOCUMENTS,
    Api.GEMINI: gemini.DOCUMENTS,
    Api.CONVERSE: converse.DOCUMENTS,
}
# For a route that belongs to no one API.
ID_KEYS = tuple(dict.fromkeys(key for fields in DOCUMENT_FIELDS.values() for key in fields.id_keys))
