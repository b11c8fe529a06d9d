"""LiteLLM's standard logging payload, as its callbacks write it, and the rows of its spend log."""

from collections.abc import Iterator

from prefold.apis.common.format import Fields
from prefold.apis.common.parts import as_dict, as_list, as_text
from prefold.apis.common.rawjson import Unreadable
from prefold.apis.replies.usage import Usage
from prefold.offline.replay.formats.gateways import FAILED, NOT_A_REPLY, body_from, logged_request, start_time
from prefold.offline.replay.recording import Entry, Json, LoggedRequest, Reader, Remark, count, unquoted
from prefold_policies.prompt.conversation import Api

SOURCE = "LiteLLM"

# The API of each `call_type`. Where it is None, the body shows which it is.
_APIS = {
    **dict.fromkeys(("completion", "acompletion")),
    **dict.fromkeys(("responses", "aresponses"), Api.RESPONSES),
    **dict.fromkeys(("anthropic_messages", "aanthropic_messages"), Api.MESSAGES),
    **dict.fromkeys(f"{prefix}generate_content{end}" for prefix in ("", "a") for end in ("", "_stream")),
}
_OWN_CACHE = Remark("Requests that LiteLLM answered from its own cache, left out")


class LiteLlm(Reader):
    def knows(self, fields: Fields) -> bool:
        return fields.keys() >= {"call_type", "startTime"}

    def read(self, line: int, value: Json) -> Iterator[Entry]:
        if value.get("status") == "failure":
            yield FAILED
        elif not isinstance(call_type := value["call_type"], str):
            raise Unreadable("`call_type` must be text")
        elif (call_type := call_type.strip().lower()) not in _APIS:
            yield NOT_A_REPLY
        elif str(value.get("cache_hit")).lower() == "true":
            yield _OWN_CACHE
        else:
            request_id = as_text(value.get("request_id") or value.get("id"))
            time, model = start_time(value["startTime"], "startTime"), as_text(value.get("model"))
            # Some servers give every reply the same id.
            logged = LoggedRequest(None, model, request_id and f"{request_id}@{time}", time, _usage(value))
            yield from logged_request(line, SOURCE, _body(value, _APIS[call_type]), logged, _APIS[call_type])


def _body(value: Json, api: Api | None) -> Json:
    request = as_dict(unquoted(value.get("proxy_server_request")))
    if body := as_dict(request.get("body")) or request:
        return body
    if not (messages := unquoted(value.get("messages"))):
        raise Unreadable("this row holds no prompt; turn on LiteLLM's `store_prompts_in_spend_logs`")
    parameters = as_dict(unquoted(value.get("model_parameters")))
    if any(as_dict(first).get("role") == "system" for first in as_list(messages)[:1]):  # It is logged twice.
        parameters = parameters | {"system": None, "instructions": None}
    return body_from(messages, parameters, api)


def _usage(value: Json) -> Usage | None:
    """Ignores a bare `prompt_tokens`, which would look like a client that caches nothing and inflate the saving."""
    metadata = as_dict(unquoted(value.get("metadata")))
    counts = as_dict(metadata.get("usage_object") or metadata.get("additional_usage_values"))
    counts = counts or as_dict(as_dict(unquoted(value.get("response"))).get("usage"))
    if not counts:
        return None
    details = as_dict(counts.get("prompt_tokens_details"))
    written = counts.get("cache_creation_input_tokens") or details.get("cache_write_tokens")
    return Usage(
        input=count(value.get("prompt_tokens")),
        cache_read=count(details.get("cached_tokens") or counts.get("cache_read_input_tokens")),
        cache_write=count(written or details.get("cache_creation_tokens")),
        long_cache_write=count(as_dict(details.get("cache_creation_token_details")).get("ephemeral_1h_input_tokens")),
    )
