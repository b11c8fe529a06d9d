"""Finds the tool calls of agents that write them in their replies, as Cline, Roo and ReAct agents do."""

import re
from collections.abc import Iterator
from itertools import islice

from msgspec import Struct

MAX_CALLS = 16  # No more are looked for in one reply.
MAX_ARGUMENTS = 100

_OPENING = re.compile(
    r"^[ \t]*+(?:<(?P<tag>[a-z]++_\w{1,40}|code)>|<function=(?P<function>[\w.-]{1,80})>"
    r"|Action: *+(?P<action>[\w. -]{1,80}?)\s*\nAction Input:|```(?P<language>\w{0,20})[ \t]*\n)",
    re.MULTILINE,
)
_INLINE_TAG = re.compile(r"<(?P<tag>[a-z]++_\w{1,40})>\s*+<\w")
_ARGUMENT = re.compile(r"\s*+<(?:parameter=(\w{1,40})|(\w{1,40}))>")
_NAMED_IN_JSON = re.compile(r'\s*\{\s*"(?:name|action|tool)": ?"([\w. -]{1,80})"')
_LABELLED = re.compile(r"^(?:Thought|THOUGHT|Action|Code):|<end_code>", re.MULTILINE)


class TextCall(Struct, frozen=True, gc=False):
    tool: str
    start: int
    end: int
    body: str  # This is what stands between its opening and its end.
    is_certain: bool = True  # False for a bare code block, which may be no more than an example.


def calls_in(reply: str) -> list[TextCall]:
    """Returns what has the form of a call. Only a result that follows shows that it was one."""
    calls, blocks, at = list[TextCall](), list[TextCall](), 0
    while len(calls) + len(blocks) < MAX_CALLS and (
        opening := _OPENING.search(reply, at) or _INLINE_TAG.search(reply, at)
    ):
        call = _call(reply, opening)
        at = call.end if call else opening.end()
        if not call:
            break
        (blocks if opening.lastgroup == "language" else calls).append(call)
    return calls or blocks[-1:]


def arguments_of(call: TextCall) -> Iterator[tuple[str, str]]:
    """Yields the name and the text of each argument that stands in tags."""
    return islice(_tagged(call.body, depth=3), MAX_ARGUMENTS)


def _call(reply: str, opening: re.Match[str]) -> TextCall | None:
    form, start, inside = str(opening.lastgroup), opening.start(), opening.end()
    tool = opening[form]
    if form == "action":
        return TextCall(tool, start, len(reply), reply[inside:].removesuffix("\nObservation:").strip())
    if form == "tag":
        inside = opening.end(form) + 1
    closing = {"tag": f"</{tool}>", "function": "</function>", "language": "\n```"}[form]
    if (end := reply.find(closing, inside - 1)) < 0:
        return None
    body = reply[inside:end].strip()
    if named := _NAMED_IN_JSON.match(body):
        return TextCall(named[1], start, end + len(closing), body)
    if form == "language" or tool == "code":
        tool = "bash" if "sh" in tool or not tool else "python"
    return TextCall(tool, start, end + len(closing), body, form != "language" or bool(_LABELLED.search(reply)))


def _tagged(text: str, depth: int) -> Iterator[tuple[str, str]]:
    at = 0
    while opening := _ARGUMENT.match(text, at):
        closing = "</parameter>" if opening[1] else f"</{opening[2]}>"
        if (end := text.find(closing, opening.end())) < 0:
            return
        name, value, at = opening[1] or opening[2], text[opening.end() : end], end + len(closing)
        is_group = depth and name in ("args", "file") and _ARGUMENT.match(value)
        yield from _tagged(value, depth - 1) if is_group else [(name, value.strip("\n"))]
