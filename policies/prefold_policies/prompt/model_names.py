"""Finds the vendor's own name for a model in the name that a cloud or a gateway gives it."""

import re

_FINE_TUNE = re.compile(r"^ft:([^:]+).*|^(.+)\.ft-.*")  # OpenAI's form, and Azure's
_HOST = re.compile(
    r"^(?:(?!deepseek\.[rv]\d)[a-z][a-z-]*\.(?=[a-z]))*"  # us-gov.anthropic.claude-opus-5-6, but not deepseek.r1
    r"(?:(?:databricks|anthropic|openai|zai)-+)?"
)
_EDITION = re.compile(r"(?:-v\d+:\d.*|(?<=\d)-v1|(?<=\db)-1:0|-maas|@.*|\[\w+\]|:[a-z]+)$")  # -v1:0, @default, :free
_DASH_FOR_DOT = re.compile(r"^((?:gpt|gemini)-\d)-(?=\d(?!\w))")  # gpt-5-6, where a host allows no dot
_SEPARATOR = re.compile(r"[._:]|(?<=\d)p(?=\d)")


def bare_name(model: str) -> str:
    """A name with no version keeps its `-latest`, which is all that tells which model is meant."""
    name = _HOST.sub("", _FINE_TUNE.sub(r"\1\2", model.strip().lower().rpartition("/")[2]), count=1)
    for _ in range(2):  # as in claude-opus-5-6@default[1m]
        name = _EDITION.sub("", name)
    name = _DASH_FOR_DOT.sub(r"\1.", name)
    return name.removesuffix("-latest") if any(map(str.isdigit, name)) else name


def name_key(model: str) -> str:
    """The same for kimi-k2.5, kimi-k2-5 and kimi-k2p5."""
    return _SEPARATOR.sub("-", bare_name(model))
