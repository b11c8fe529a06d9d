"""A cold fold at two sizes of generated history: `python -m benchmarks.fold`.

Runs in process with empty memos, and reports CPU time: reading and counting the request, and then shaping it.
"""

import json
import random
import time
from collections.abc import Callable, Iterator
from itertools import count
from typing import Any

from prefold_policies.memo import Memo
from prefold_policies.prompt.tokens import Tokenizer
from tests.support import wire
from tests.support.shaping import Shaping

BUDGET = 64_000
SIZES = (100_000, 1_000_000)
MEMO_BYTES = 1 << 28
UNFOLDED = b"unknown-model"  # with no known window and no budget, a request is only read and counted

Turns = Iterator[list[dict[str, Any]]]


def agent_rounds(chooser: random.Random) -> Turns:
    for number in count():
        lines = [f"{at}:    total_{chooser.randrange(10**5)} = self.load(row, {at})" for at in range(60)]
        call = (f"call_{number}", "bash", {"command": f"grep -n total src/unit_{number}.py"})
        said = f"So the fault is not in unit_{number - 1}.py. {wire.prose(24, number)}"
        yield [wire.assistant(said, [call]), wire.results((call[0], "bash", "\n".join(lines)))]


def chat_rounds(chooser: random.Random) -> Turns:
    for number in count():
        limit = f"The cap for order A{number} is {chooser.randrange(900)} EUR. " * (number % 10 == 0)
        yield [wire.assistant(wire.prose(48, -number)), wire.user(limit + wire.prose(24, number))]


def body_of(rounds: Callable[[random.Random], Turns], tokens: int) -> bytes:
    turns, size, tokenizer = [wire.user("Help me with this.")], 0, Tokenizer("o200k_base", Memo(0))
    for turns_added in rounds(random.Random(0)):
        turns += turns_added
        texts = [turn.get("text") or turn["answers"][0][2] for turn in turns_added]
        if (size := size + sum(map(tokenizer.count, texts))) >= tokens:
            break
    return json.dumps(wire.request("chat", turns)).encode()


def cpu_ms(shaping: Shaping, body: bytes) -> float:
    started = time.process_time()
    shaping.send("chat", body)
    return 1000 * (time.process_time() - started)


def main() -> None:
    print("| History | Tokens | Folds | Read and count, ms | Fold, ms | Fold, ms per 100,000 tokens |")
    print("| --- | --- | --- | --- | --- | --- |")
    for name, rounds in (("agent", agent_rounds), ("chat", chat_rounds)):
        for tokens in SIZES:
            body = body_of(rounds, tokens)
            reading = cpu_ms(Shaping(memo_bytes=MEMO_BYTES), body.replace(wire.MODELS["chat"].encode(), UNFOLDED, 1))
            shaping = Shaping(BUDGET, memo_bytes=MEMO_BYTES)
            folding = cpu_ms(shaping, body) - reading
            figures = (tokens, shaping.shaped.folds, reading, folding, folding * 100_000 / tokens)
            print(f"| {name} |", " | ".join(f"{figure:,.0f}" for figure in figures), "|")


if __name__ == "__main__":
    main()
