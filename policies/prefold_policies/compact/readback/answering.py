"""Puts the answer to each ask into its result."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from sys import getsizeof

from prefold_policies.compact.readback.asks import COMMAND
from prefold_policies.compact.readback.by_id import turns_at
from prefold_policies.compact.readback.by_words import passages_with
from prefold_policies.compact.readback.rounds import Read, Round
from prefold_policies.compact.readback.wanted import spans_in
from prefold_policies.compact.search.index import Place
from prefold_policies.prompt.history import History
from prefold_policies.prompt.item import Item
from prefold_policies.workspace import Workspace

ANSWERS_PER_ROUND = 2  # more asks in one reply share the room of this many answers
SMALLEST_ANSWER = 150  # tokens

NOTHING_ASKED = "Say what to read: source ids such as m1-m3, or words to find."
TOO_MANY = "Too many reads at once. Ask again for this one."


def answered(
    sources: History, results: History, rounds: Sequence[Round], max_tokens: int, workspace: Workspace
) -> dict[int, Item]:
    """The items of `results` that hold answers, by position. The answers quote `sources`."""
    texts: defaultdict[int, dict[int, str]] = defaultdict(dict)
    for number, this in enumerate(rounds):
        wanted = tuple([what for read in this.reads for what in read.ask.wanted])
        answers = workspace.memoised(
            ("answers", sources.chain[this.start], wanted, max_tokens),
            partial(_answers, sources, wanted, this.start, rounds, number, max_tokens, workspace),
            lambda answers: sum(map(getsizeof, answers)),
            of_fold=True,
        )
        in_order = iter(answers)
        for read in this.reads:
            own = _own_output(read, results.items[read.position].parts[read.part].text)
            texts[read.position][read.part] = "\n\n".join([*own, *(next(in_order) for _ in read.ask.wanted)])
    return {position: workspace.editor.with_texts(results.items[position], new) for position, new in texts.items()}


def asking_places(rounds: Sequence[Round]) -> Iterator[Place]:
    """Calls that only ask, and their results. Each would be the best match for its own words."""
    for this in rounds:
        for read in this.reads:
            if read.ask.alone:
                yield from (read.call, (read.position, read.part))


def _answers(
    history: History,
    wanted: Sequence[str],
    before: int,
    rounds: Sequence[Round],
    number: int,
    max_tokens: int,
    workspace: Workspace,
) -> list[str]:
    shared = ANSWERS_PER_ROUND * max_tokens
    served = wanted[: max(shared // SMALLEST_ANSWER, 1)]
    each = max(min(max_tokens, shared // len(served)), SMALLEST_ANSWER)
    skipped = set(asking_places(rounds[:number]))

    def answer(what: str) -> str:
        if not what:
            return NOTHING_ASKED
        if spans := spans_in(what):
            return turns_at(history, spans, before, each, workspace.tokenizer)
        return passages_with(history, what, before, skipped, each, workspace)

    return [*map(answer, served), *[TOO_MANY] * (len(wanted) - len(served))]


def _own_output(read: Read, text: str) -> list[str]:
    """Nothing, if it is only the echo or a placeholder. A client may add notices of its own to either, in tags."""
    only_echo = all(line.startswith(COMMAND) for line in text.strip().splitlines())
    is_placeholder = read.ask.alone and not read.ask.echoed and "</" not in text
    return [] if only_echo or is_placeholder else [text]
