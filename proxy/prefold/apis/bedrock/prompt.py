"""Adapts Messages requests to Bedrock's InvokeModel."""

import base64

from prefold.apis.common.format import Draft, Fields
from prefold.apis.common.parts import as_dict, as_list, as_text
from prefold.apis.common.rawjson import Unreadable, dumps, edited, loads
from prefold.apis.common.routes import Purpose, Route
from prefold.apis.messages.prompt import MessagesFormat
from prefold_policies.prompt.conversation import Traits
from prefold_policies.prompt.item import Item

_BETA_HEADER, _BETA_FIELD = "anthropic-beta", "anthropic_beta"
_COUNTED = ("input", "invokeModel", "body")  # where a counting request holds the real one, in base64


class BedrockFormat(MessagesFormat):
    account_fields = (("user_profile_id",),)

    def unpacked(self, route: Route, body: bytes) -> bytes:
        if route.purpose is not Purpose.COUNT:
            return body
        value = loads(body)
        for key in _COUNTED:
            value = as_dict(value).get(key)
        try:
            return base64.b64decode(as_text(value) or "?", validate=True)
        except ValueError:
            raise Unreadable(f"`{'.'.join(_COUNTED)}` holds no request in base64") from None

    def repacked(self, route: Route, original: bytes, body: bytes) -> bytes:
        if route.purpose is not Purpose.COUNT:
            return body
        return edited(original, _COUNTED, lambda _: b'"%b"' % base64.b64encode(body))

    def traits(self, fields: Fields, route: Route, last: Item | None) -> Traits:
        if "anthropic_version" not in fields and "claude" not in route.model.lower():
            raise Unreadable("it has no `anthropic_version`, and only Claude is shaped on this route")
        return super().traits(fields, route, last)

    def amend(self, draft: Draft) -> None:
        """Moves our beta flags from the headers to the body, because Bedrock reads them only there."""
        super().amend(draft)
        theirs = as_list(draft.fields.value(_BETA_FIELD))
        ours = [flag for name, flag in draft.headers if name == _BETA_HEADER and flag not in theirs]
        draft.headers = [header for header in draft.headers if header[0] != _BETA_HEADER]
        if ours:
            draft.changes[_BETA_FIELD] = dumps([*theirs, *ours])
