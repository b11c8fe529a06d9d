"""What prefold adds to a reply, and the replies that it makes itself."""

from aiohttp import web

from prefold.apis.replies import Replies
from prefold.errors import Refusal
from prefold.request.exchange import Exchange


def report_headers(exchange: Exchange) -> dict[str, str]:
    headers = {"Prefold-Request-Id": exchange.id, "Prefold-Cache": exchange.cache.outcome}
    if exchange.tokens_received is not None:
        headers["Prefold-Tokens-Received"] = str(exchange.tokens_received)
        headers["Prefold-Tokens-Sent"] = str(exchange.tokens_sent or 0)
        headers["Prefold-Actions"] = ", ".join(exchange.report.actions) or "none"
    if exchange.observed and exchange.shaped:
        headers["Prefold-Tokens-Would-Send"] = str(exchange.shaped.layout.total)
    if exchange.report.warnings:
        headers["Prefold-Warnings"] = ", ".join(exchange.report.warnings)
    return headers


def refusal_response(refusal: Refusal, replies: Replies, headers: dict[str, str] | None = None) -> web.Response:
    response = web.Response(
        status=refusal.status, body=replies.error_body(refusal), content_type="application/json", headers=headers
    )
    if refusal.status == 503:
        response.headers["Retry-After"] = "1"
    elif refusal.status < 500 and refusal.status != 408:
        response.headers["x-should-retry"] = "false"
    return response
