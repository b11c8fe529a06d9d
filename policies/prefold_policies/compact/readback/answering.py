"""Puts the answer to each read into the result of its call."""

from collections import defaultdict
from collections.abc import Container, Hashable, Iterator, Sequence
from functools import partial
from sys import getsizeof
from typing import Protocol

from prefold_policies.compact.readback.asks import COMMAND
from prefold_policies.compact.readback.by_id import turns_at
from prefold_policies.compact.readback.by_words import Search
from prefold_policies.compact.readback.rounds import Read, Round
from prefold_policies.compact.readback.wanted import spans_in
from prefold_policies.compact.search.index import Place
from prefold_policies.prompt.history import History
from prefold_policies.prompt.item import Item
from prefold_policies.workspace import Workspace

ANSWERS_PER_ROUND = 2  # All the reads in one reply share the room of this many answers.
SMALLEST_ANSWER = 150  # This is in tokens.

NOTHING_ASKED = "Say what to read: source ids such as m1-m3, or words to find."
TOO_MANY = "Too many reads at once. Ask again for this one."


class Visibility(Hashable, Protocol):
    """Tells what the model can still see. Answers are memoised under it, so it must compare by its settings."""

    def in_prompt(self, history: History, length: int, workspace: Workspace) -> Container[int]:
        """Returns the positions, among the first `length`, that will be whole in the prompt beside an answer."""


def with_answers(
    history: History,
    sources: History,
    rounds: Sequence[Round],
    max_tokens: int,
    visibility: Visibility,
    workspace: Workspace,
) -> History:
    """Returns `history` with the answers in it. They quote `sources`, in which no result has been cut short."""
    search = Search(sources, rounds[-1].start, set(_asking_places(rounds)), workspace)
    forms: dict[int, Item] = {}

    def answers_to(wanted: Sequence[str], before: int) -> list[str]:
        nonlocal history, forms
        shared = ANSWERS_PER_ROUND * max_tokens
        served = wanted[: max(shared // SMALLEST_ANSWER, 1)]
        each = max(min(max_tokens, shared // len(served)), SMALLEST_ANSWER)
        in_prompt: Container[int] = ()
        if not all(map(spans_in, served)):
            history, forms = history.replaced(forms), {}  # earlier answers take room, and so move the cut
            in_prompt = visibility.in_prompt(history, before, workspace)

        def answer(what: str) -> str:
            if spans := spans_in(what):
                return turns_at(sources, spans, before, each, workspace.tokenizer)
            return search.answer(what, before, in_prompt, each) if what else NOTHING_ASKED

        return [*map(answer, served), *[TOO_MANY] * (len(wanted) - len(served))]

    for this in rounds:
        wanted = tuple([what for read in this.reads for what in read.ask.wanted])
        key = ("answers", sources.chain[this.start], wanted, max_tokens, visibility, workspace.settings.fingerprint)
        answers = workspace.memoised(key, partial(answers_to, wanted, this.start), _bytes_held, of_fold=True)
        forms |= _results(history, this, iter(answers), workspace)
    return history.replaced(forms)


def _results(history: History, this: Round, answers: Iterator[str], workspace: Workspace) -> dict[int, Item]:
    texts: defaultdict[int, dict[int, str]] = defaultdict(dict)
    for read in this.reads:
        own = _own_output(read, history.items[read.position].parts[read.part].text)
        texts[read.position][read.part] = "\n\n".join([*own, *(next(answers) for _ in read.ask.wanted)])
    return {position: workspace.editor.with_texts(history.items[position], new) for position, new in texts.items()}


def _own_output(read: Read, text: str) -> list[str]:
    """An echo or a placeholder is dropped. Other output stays, and so do the notices that a client adds in tags."""
    only_echo = all(line.startswith(COMMAND) for line in text.strip().splitlines())
    is_placeholder = read.ask.alone and not read.ask.echoed and "</" not in text
    return [] if only_echo or is_placeholder else [text]


def _asking_places(rounds: Sequence[Round]) -> Iterator[Place]:
    """Yields the calls that only read, and their results. A search skips them, as each would match its own words."""
    for this in rounds:
        for read in this.reads:
            if read.ask.alone:
                yield from (read.call, (read.position, read.part))


def _bytes_held(answers: list[str]) -> int:
    return sum(map(getsizeof, answers))
