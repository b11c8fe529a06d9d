"""Fits the scorer's weights by logistic regression, and reports how well they rank sentences that were held out.

python -m training.scorer --examples training/examples/*.txt --chats CHATS.jsonl.gz --runs RUNS.jsonl.gz
"""

import argparse
import json
import math
import random
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path
from zlib import crc32

from prefold_policies.compact.ledger.extract.scorer import UNIT, Author, features
from prefold_policies.compact.text.cues import cues_in
from prefold_policies.compact.text.terms import subjects_in, words_in
from training import labels
from training.labels import Example

EPOCHS, RATE, SHRINKAGE = 12, 0.15, 1.5
FEWEST_GROUPS = 5  # a word from fewer conversations may be somebody's name, and tells little
SMALLEST_WEIGHT = 4
HELD_OUT = 5  # one conversation in so many


def features_of(text: str) -> list[str]:
    return sorted(features(text, words_in(text.lower()), len(subjects_in(text)), cues_in(text)))


def fitted(examples: Sequence[Example]) -> dict[str, int]:
    """AdaGrad, with a penalty on the squares of the weights."""
    rows = [(features_of(example.text), example) for example in examples]
    groups: defaultdict[str, set[str]] = defaultdict(set)
    counts: defaultdict[str, int] = defaultdict(int)
    for found, example in rows:
        for feature in found:
            groups[feature].add(example.group)
            counts[feature] += 1
    ours = {feature for found, example in rows if example.weight == labels.WRITTEN for feature in found}
    weights = {feature: 0.0 for feature in groups if feature in ours or len(groups[feature]) >= FEWEST_GROUPS}
    squares, shuffler = dict.fromkeys(weights, 1.0), random.Random(0)
    for _ in range(EPOCHS):
        shuffler.shuffle(rows)
        for found, example in rows:
            known = [feature for feature in found if feature in weights]
            error = 1 / (1 + math.exp(-sum(weights[feature] for feature in known))) - example.is_needed
            for feature in known:
                gradient = example.weight * error + SHRINKAGE * weights[feature] / counts[feature]
                squares[feature] += gradient**2
                weights[feature] -= RATE * gradient / math.sqrt(squares[feature])
    rounded = {feature: round(weight * UNIT) for feature, weight in sorted(weights.items())}
    return {feature: weight for feature, weight in rounded.items() if abs(weight) >= SMALLEST_WEIGHT}


def area_under_curve(weights: dict[str, int], examples: Sequence[Example]) -> float:
    """How often a needed sentence outscores one that is not."""
    scores = [(sum(weights.get(each, 0) for each in features_of(e.text)), e.is_needed) for e in examples]
    others = sorted(score for score, is_needed in scores if not is_needed)
    wins = [(bisect_left(others, s) + bisect_right(others, s)) / 2 for s, is_needed in scores if is_needed]
    return sum(wins) / max(1, len(wins) * len(others))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--examples", type=Path, nargs="*", default=[], help="person.txt and assistant.txt")
    parser.add_argument("--chats", type=Path, nargs="*", default=[], help="chats in which values are marked")
    parser.add_argument("--runs", type=Path, nargs="*", default=[], help="runs of agents, unlabelled")
    parser.add_argument("--output", type=Path, default=files("prefold_policies.compact.ledger.extract") / "scorer.json")
    given = parser.parse_args()
    examples = [
        *(example for path in given.examples for example in labels.written(path)),
        *(e for path in given.chats for chat in labels.conversations(path) for e in labels.from_marked_chat(chat)),
        *(e for path in given.runs for run in labels.conversations(path) for e in labels.from_agent_run(run)),
    ]
    model = {}
    for author in Author:
        own = [example for example in examples if example.author is author]
        held_out = [example for example in own if crc32(example.group.encode()) % HELD_OUT == 0]
        trial = fitted([example for example in own if crc32(example.group.encode()) % HELD_OUT])
        model[author] = fitted(own)
        area = area_under_curve(trial, held_out)
        print(f"{author}: {len(own)} sentences, {len(model[author])} weights, held-out AUC {area:.2f}")
    given.output.write_text(json.dumps(model, ensure_ascii=False, indent=0) + "\n", "utf-8")


if __name__ == "__main__":
    main()
