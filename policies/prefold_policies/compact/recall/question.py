"""Tells whether a user's message looks back at earlier turns, and what for."""

import re

from msgspec import Struct

from prefold_policies.compact.speakers.passages import Voice, passages
from prefold_policies.compact.text.spans import sentences
from prefold_policies.compact.text.terms import subjects_in, terms_in
from prefold_policies.prompt.history import History

QUERY_CHARS = 600  # the end of a long message, where its question is
COVERAGE = 0.3  # the best match must account for this much of the question
REQUEST_COVERAGE = 0.7  # or this much, if it reads as a new request

_ASKS = re.compile(
    r"[?？]$|^\W*(?:what|which|who|where|how (?:many|much|long)|tell me)\b|什么|多少|哪|几点|是谁|怎么", re.I
)
_LOOKS_BACK = re.compile(
    r"\b(?:earlier|previously|remind me|remember|recall|mentioned|i told you|(?:you|i) said|we discussed|go back to"
    r"|last time|at the (?:start|beginning))\b|之前|前面|刚才|先前|早些|记得|提到|说过|上次|一开始|最初",
    re.I,
)
_REQUESTS = re.compile(
    r"\b(?:(?:i|we)(?: want| need| wish|['’]d like| would like)|(?:looking|searching) for|please|let['’]s"
    r"|(?:can|could|would|will) you|(?:help|find|get|give|show) me)\b"
    r"|我想|我要|想去|想找|我需要|帮我|帮忙|给我|麻烦|请|打算|计划",
    re.I,
)
# A path or an id: a word with a digit, an inner capital or inner punctuation, and not only a small number.
_IDENTIFIER = re.compile(
    r"\b(?=[\w./-]{4})(?!\d{1,4}\b(?![/-]\w))[A-Z]?+[a-z]*+(?:\w|[./](?=\w\w)|-(?=\d))\w*+(?:[./-]\w++)*+", re.ASCII
)


class Question(Struct, frozen=True, gc=False):
    text: str  # from the first sentence that asks, to the end
    terms: tuple[str, ...]
    core: tuple[str, ...]  # the terms of the sentences that ask
    at_hand: frozenset[str]  # the terms of the reply just before it, which are no sign of looking back
    coverage: float


def question_at(history: History, position: int) -> Question | None:
    """Returns None unless the message asks something, looks back, or names an identifier."""
    said = _last_words(history, position, Voice.USER)
    every = [said[start:end] for start, end in sentences(said, 0, len(said))]
    asking = [sentence for sentence in every if asks(sentence) or _LOOKS_BACK.search(sentence)]
    if not (terms := subjects_in(said if asking else " ".join(_IDENTIFIER.findall(said)))):
        return None
    # "Answer briefly" beside a question is not what is asked about, and no earlier turn can be expected to match it.
    core = " ".join(asking)
    is_new_request = _REQUESTS.search(core or said) and not _LOOKS_BACK.search(core)
    return Question(
        text=said[said.index(asking[0]) :] if asking else "",
        terms=terms,
        core=subjects_in(core) or terms,
        at_hand=frozenset(terms_in(_last_words(history, position - 1, Voice.ASSISTANT))),
        coverage=REQUEST_COVERAGE if is_new_request else COVERAGE,
    )


def asks(sentence: str) -> bool:
    return bool(_ASKS.search(sentence))


def _last_words(history: History, position: int, voice: Voice) -> str:
    found = passages(history, position)
    return "\n".join(text[-QUERY_CHARS:] for origin, text in found if origin.voice is voice)[-QUERY_CHARS:]
