"""Quotes the folded turns that the newest user message asks about."""

from collections.abc import Sequence

from prefold_policies.conversation import History
from prefold_policies.workspace import Workspace


def recall(
    history: History, folded: Sequence[int], asked: int, max_tokens: int, ledger_text: str, workspace: Workspace
) -> str:
    return ""
