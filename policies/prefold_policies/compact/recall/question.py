"""Whether a user's message looks back at earlier turns, and what for."""

import re

from msgspec import Struct

from prefold_policies.compact.search.cutting import sentences
from prefold_policies.compact.search.terms import terms_in
from prefold_policies.compact.speakers.passages import Voice, passages
from prefold_policies.prompt.history import History
from prefold_policies.prompt.item import Item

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
# Words that carry a conversation along, and say nothing of its subject.
_SMALL_TALK = frozenset(
    terms_in(
        """
        absolutely actually after again ago ahead all almost along already alright also always amazing another any
        anymore anything anyway appreciate around assist assistance awesome back before both bye came certainly cheers
        come congrats cool correct day definitely doing done each else enjoy enough even ever every everything exactly
        excellent fantastic feel few find fine get give glad go gonna good goodbye got great hear hello help hey hi hmm
        hope indeed instead keep kind know let like little look lot lovely made make many may maybe might more most much
        must need never nice no nope not nothing now off oh ok okay once one only other out over own perfect perhaps
        please pretty quite rather really right said same say search see seem since some something soon sorry sound
        still stuff such super sure take tell thank thing think though through totally try up use wait wanna want way
        welcome well went while wish wonderful wow yeah yep yes yet
        好 谢谢 多谢 感谢 非常 客气 再见 辛苦 麻烦 收到 知道 明白 了解 问题 可以 不错 一下 一个 一家 一些
        哪些 哪里 哪个 多少 告诉 需要 希望 应该 现在 然后 不过 因为 所以 如果 或者 其实 已经
        """
    )
)


class Question(Struct, frozen=True, gc=False):
    text: str  # from the first sentence that asks, to the end
    terms: list[str]
    core: list[str]  # the terms of the sentences that ask
    at_hand: frozenset[str]  # the terms of the reply just before it, which are no sign of looking back
    coverage: float


def question_at(history: History, position: int) -> Question | None:
    """None, unless the message asks something, looks back, or names an identifier."""
    said = _last_words(history.items[position], Voice.USER)
    every = [said[start:end] for start, end in sentences(said)]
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
        at_hand=frozenset(terms_in(_last_words(history.items[position - 1], Voice.ASSISTANT))),
        coverage=REQUEST_COVERAGE if is_new_request else COVERAGE,
    )


def asks(sentence: str) -> bool:
    return bool(_ASKS.search(sentence))


def subjects_in(text: str) -> list[str]:
    """Its terms, once each and without the small talk."""
    return [term for term in dict.fromkeys(terms_in(text)) if term not in _SMALL_TALK]


def _last_words(item: Item, voice: Voice) -> str:
    return "\n".join(text[-QUERY_CHARS:] for origin, text in passages(item) if origin.voice is voice)[-QUERY_CHARS:]
