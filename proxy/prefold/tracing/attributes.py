"""What a span says of a request: the GenAI conventions' attributes, and our own. None holds prompt text or a key."""

from yarl import URL

from prefold.accounting.postings import Posting
from prefold.apis.common.openai import is_azure
from prefold.apis.common.routes import Purpose
from prefold.apis.registry import cloud_serving
from prefold.request.exchange import Exchange
from prefold_policies.policy.share import BY_OPENING
from prefold_policies.prompt.conversation import Api
from prefold_policies.prompt.item import Survival
from prefold_policies.shaping.outcomes import Action

Value = str | int | float | bool | list[str]

# The conventions' names for each cloud, and else for the vendor whose API it is.
_PROVIDERS = {"aws": "aws.bedrock", "google": "gcp.vertex_ai", Api.MESSAGES: "anthropic", Api.GEMINI: "gcp.gemini"}
_OPERATIONS = {Purpose.GENERATE: "chat", Purpose.COUNT: "count_tokens", Purpose.COMPACT: "compact"}


def name_of(exchange: Exchange) -> str:
    """A route without a prompt goes by its method alone, since a path may hold anything."""
    return f"{_operation(exchange)} {exchange.model}".strip() if exchange.route.has_prompt else exchange.route.method


def attributes_of(posting: Posting) -> dict[str, Value]:
    exchange, delivery = posting.exchange, posting.exchange.delivery
    upstream = URL(exchange.upstream_url)
    values: dict[str, Value | None] = {
        "server.address": upstream.host,
        "server.port": upstream.port,
        "http.response.status_code": delivery.status,
        "error.type": delivery.error or (str(delivery.status) if delivery.status >= 400 else None),
        "prefold.request_id": exchange.id,
        "prefold.tenant": exchange.caller.tenant if exchange.caller else None,
        "prefold.warnings": list(map(str, exchange.report.warnings)) or None,
    }
    if exchange.route.has_prompt:
        values |= _conventional(exchange) | {
            "prefold.actions": list(map(str, exchange.report.actions)) or None,
            "prefold.tokens_received": exchange.tokens_received,
            "prefold.tokens_sent": exchange.tokens_sent,
            "prefold.response_cache": str(exchange.cache.outcome),
            "prefold.break_cause": str(posting.miss.cause) if posting.miss else None,
            "prefold.cost_usd": posting.figures.cost_usd if posting.priced else None,
        }
    return {name: value for name, value in values.items() if value is not None}


def _conventional(exchange: Exchange) -> dict[str, Value | None]:
    values: dict[str, Value | None] = {
        "gen_ai.operation.name": _operation(exchange),
        "gen_ai.provider.name": _provider(exchange),
        "gen_ai.request.model": exchange.model or None,
        "gen_ai.conversation.id": _conversation_id(exchange),
        "gen_ai.conversation.compacted": _is_compacted(exchange) or None,  # the conventions forbid `false`
    }
    if (usage := exchange.delivery.usage) and not exchange.from_cache:  # a cached reply used no tokens this time
        values |= {
            "gen_ai.usage.input_tokens": usage.input,
            "gen_ai.usage.cache_read.input_tokens": usage.cache_read,
            "gen_ai.usage.cache_write.input_tokens": usage.cache_write,
            "gen_ai.usage.output_tokens": usage.output,
        }
    return values


def _operation(exchange: Exchange) -> str:
    operation = _OPERATIONS[exchange.route.purpose]
    return "generate_content" if operation == "chat" and exchange.api is Api.GEMINI else operation


def _provider(exchange: Exchange) -> str:
    known = _PROVIDERS.get(cloud_serving(exchange.route, exchange.upstream_url) or exchange.api)
    return known or ("azure.ai.openai" if is_azure(exchange.upstream_url, exchange.route.path) else "openai")


def _conversation_id(exchange: Exchange) -> str | None:
    """Only an id that the client gave. The conventions forbid one made from the content, as ours is."""
    name = exchange.call.conversation_name if exchange.call else None
    return None if not name or name.startswith(BY_OPENING) else name


def _is_compacted(exchange: Exchange) -> bool:
    outlines = exchange.conversation.history.outlines if exchange.conversation else ()
    return Action.FOLD in exchange.report.actions or any(outline.survival is Survival.FREEZES for outline in outlines)
