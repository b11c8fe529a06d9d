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
    """Returns the API that the body is for, or None if it holds no history."""
    name = next((name for name in HISTORY_FIELDS if name in fields), None)
    wires = [wire for wire in APIS.values() if wire.format.history_field == name]
    if len(wires) < 2:
        return wires[0].format.api if wires else None
    wires = [wire for wire in wires if not fields.keys().isdisjoint(wire.format.system_fields)] or wires
    by_model = next((wire for wire in wires if wire.own_models and re.search(wire.own_models, model)), None)
    return (_recognised(wires, object_of(fields)) or by_model or wires[0]).format.api


def body_around(history: bytes) -> bytes:
    """Wraps a bare list of messages in a request body."""
    wires = list(APIS.values())
    return object_of({(_recognised(wires, history) or wires[0]).format.history_field: history})


def _recognised(wires: Sequence[WireApi], raw: bytes) -> WireApi | None:
    """Returns the API whose own JSON appears in the bytes.

    The first API is tried last, since the others resemble it.
    """
    return next(
        (wire for wire in reversed(wires) if wire.body_pattern and re.search(wire.body_pattern.encode(), raw)), None
    )
