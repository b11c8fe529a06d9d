"""Tells the operator, once for each model, that its conversations will never fold."""

import structlog

from prefold.request.call import Call

MAX_MODELS = 100

log = structlog.get_logger()


class UnknownModels:
    def __init__(self) -> None:
        self._told: set[str] = set()

    def note(self, call: Call) -> None:
        if call.effective.profile.window or call.effective.settings.budget.max_input_tokens:
            return
        if call.model not in self._told and len(self._told) < MAX_MODELS:
            self._told.add(call.model)
            advice = "never folded; set a budget, or its window under `models`"
            log.warning("unknown_window", model=call.model, advice=advice)
