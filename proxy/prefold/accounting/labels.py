"""Keeps metric labels few, whatever model names clients invent."""

import re

MAX_MODELS = 50  # for each tenant, in each worker
OTHER = "other"

_FIT = re.compile(r"[\w.:/@+-]{1,100}", re.ASCII)


class ModelLabels:
    def __init__(self) -> None:
        self._named: dict[str, set[str]] = {}  # by tenant, and tenants come from the policy

    def label(self, tenant: str, model: str, *, served: bool) -> str:
        """A name earns a label once an upstream has served it."""
        named = self._named.setdefault(tenant, set())
        if model in named or not model:
            return model
        if served and len(named) < MAX_MODELS and _FIT.fullmatch(model):
            named.add(model)
            return model
        return OTHER
