"""Tells a logged body's API from its shape. Prompt text cannot mislead it, since quotes in text are escaped."""

import re
from collections.abc import Sequence

from prefold.apis.common.description import WireApi
from prefold.apis.common.format import Fields
from prefold.apis.common.rawjson import object_of
from prefold.apis.registry import APIS
from prefold_policies.prompt.conversation import Api

HISTORY_FIELDS = tuple(dict.fromkeys(wire.format.history_field for wire in APIS.values()))


def api_of(fields: Fields, model: str) -> Api | None:
    """None if the body holds no history."""
    name = next((name for name in HISTORY_FIELDS if name in fields), None)
    wires = [wire for wire in APIS.values() if wire.format.history_field == name]
    if len(wires) < 2:
        return wires[0].format.api if wires else None
    wires = [wire for wire in wires if not fields.keys().isdisjoint(wire.format.system_fields)] or wires
    by_model = next((wire for wire in wires if wire.own_models and re.search(wire.own_models, model)), None)
    return (_told(wires, object_of(fields)) or by_model or wires[0]).format.api


def body_around(history: bytes) -> bytes:
    """For a bare list of messages."""
    wires = list(APIS.values())
    return object_of({(_told(wires, history) or wires[0]).format.history_field: history})


def _told(wires: Sequence[WireApi], raw: bytes) -> WireApi | None:
    """The first API is tried last: the others borrow from it."""
    return next((wire for wire in reversed(wires) if wire.telltale and re.search(wire.telltale.encode(), raw)), None)
