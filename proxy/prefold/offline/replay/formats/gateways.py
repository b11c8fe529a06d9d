"""What the logs of LiteLLM and Langfuse share: one request in each record, taken apart into fields."""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from prefold.apis.common.parts import MARK_KEYS
from prefold.apis.common.rawjson import Unreadable, dumps, loads
from prefold.apis.registry import APIS
from prefold.apis.routing.sniffing import body_around
from prefold.offline.replay.formats.bodies import recording_of
from prefold.offline.replay.recording import Entry, Json, LoggedRequest, Remark, seconds
from prefold_policies.prompt.conversation import Api

FAILED = Remark("Failed requests, left out")
NOT_A_REPLY = Remark("Records of something other than a request for a reply, left out")

MAX_FILLED_CHARS = 32_000_000

_UNTIMED = Remark(
    "Requests whose time is missing or not in ISO 8601, played in file order with a cache that never expires"
)
_UNMETERED = Remark("Requests whose usage is missing, inconsistent or without details, played with an ideal cache")
_HEAD_FIELDS = ("tools", "functions", "system", "instructions", "thinking", "reasoning")
_JSON_START = re.compile(r"""\W{0,9}\{\s*\\?["']""")
_GAP = re.compile(rb"\.\.\. \(litellm_truncated skipped (\d{1,9}) chars[^)\"]{0,400}\) \.\.\.")
_GAP_IN_FILE = re.compile(rb"(?<=[A-Za-z0-9+/]{100})" + _GAP.pattern)
_FILLER = b" and"  # It has one token in four characters, as ordinary text does.
_FILLED = Remark("Prompts that LiteLLM cut at MAX_STRING_LENGTH_PROMPT_IN_DB, played with filler of the same length")


def start_time(value: object, name: str) -> float | None:
    """Text in an unknown format gives None. A value that could not be a time in any format marks a damaged record."""
    time = seconds(value)
    if time is None and not (value is None or isinstance(value, str)):
        raise Unreadable(f"`{name}` must be a Unix time or a time in ISO 8601")
    return time


def body_from(prompt: object, parameters: Json, api: Api | None = None) -> Json:
    """`prompt` is a body, a list of messages, or one message's text."""
    if isinstance(prompt, str):
        if _JSON_START.match(prompt):
            raise Unreadable("this prompt begins as JSON, but is damaged or cut short")
        prompt = [{"role": "user", "content": prompt}]
    if api and isinstance(prompt, list):
        prompt = {APIS[api].format.history_field: prompt}
    body = prompt if isinstance(prompt, dict) else loads(body_around(dumps(prompt)))
    return {name: parameters[name] for name in _HEAD_FIELDS if parameters.get(name)} | body


def logged_request(
    line: int, source: str, body: Json, logged: LoggedRequest, api: Api | None = None
) -> Iterator[Entry]:
    raw = dumps(body | {"model": logged.model})
    if b'"redacted-by-litellm"' in raw:
        raise Unreadable("LiteLLM redacted this prompt; unset `turn_off_message_logging`")
    if b"litellm_truncated" in raw:  # The length of a file's bytes says little about its tokens.
        raw = _GAP_IN_FILE.sub(b"[base64_data truncated]", raw)
    if missing := sum(map(int, _GAP.findall(raw))):
        if missing > MAX_FILLED_CHARS:
            raise Unreadable(f"LiteLLM cut over {MAX_FILLED_CHARS:,} characters from this prompt")
        raw = _GAP.sub(lambda gap: _FILLER * (int(gap[1]) // len(_FILLER)), raw)
        yield _FILLED
    if logged.time is None:
        yield _UNTIMED
    usage = logged.usage
    if not (usage and usage.input and usage.cache_read + usage.cache_write <= usage.input):
        usage = None
        yield _UNMETERED
    # The gateway may add marks of its own, after it has logged the request.
    if usage and (usage.cache_read or usage.cache_write) and not any(f'"{key}"'.encode() in raw for key in MARK_KEYS):
        logged = replace(logged, mark="1h" if usage.long_cache_write else "")
    recording = recording_of(line, raw)
    yield replace(recording, api=api or recording.api, requests=(replace(logged, usage=usage),), source=source)
