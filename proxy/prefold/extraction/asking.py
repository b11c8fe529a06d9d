"""One call to the extractor, as the proxy and `prefold eval` both make it."""

from prefold.extraction.endpoint import CallFailed, Completion
from prefold_policies.prompt.history import History
from prefold_policies.proposals.answer import BadAnswer, Verdict, judge
from prefold_policies.proposals.question import answer_schema, question
from prefold_policies.workspace import Workspace


def request_for(history: History, batch: range, workspace: Workspace) -> tuple[dict[str, object], int]:
    """Returns the request and about how many tokens it has. It sets no temperature, which reasoning models refuse."""
    settings = workspace.settings.extraction
    instructions, turns = question(history, batch, settings)
    schema = {"name": "ledger_entries", "strict": True, "schema": answer_schema(history, batch)}
    request: dict[str, object] = {
        "model": settings.model,
        "messages": [{"role": "system", "content": instructions}, {"role": "user", "content": turns}],
        "response_format": {"type": "json_schema", "json_schema": schema},
        "max_completion_tokens": settings.max_output_tokens,
    }
    return request, workspace.tokenizer.count(f"{instructions} {turns} {schema}")


def verdict_on(completion: Completion, history: History, batch: range, workspace: Workspace) -> Verdict:
    if not completion.whole:
        raise CallFailed("unfinished_answer")
    try:
        return judge(completion.text, history, batch, workspace)
    except BadAnswer:
        raise CallFailed("malformed_answer") from None
