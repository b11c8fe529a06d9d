"""The built-in suite: seeded conversations in which four scenarios are buried in small talk."""

import json
import random
import tomllib
from importlib.resources import files
from typing import Any

from prefold.offline.evaluation.cases import Case, LabelledValue, ReaderQuestion
from prefold_policies.prompt.tokens import FRAME_TOKENS, encoding

STYLES = ("explicit", "casual", "implicit")
COUNTER_EXAMPLES = 2  # Each case has two, since a choice between two options needs a larger sample.

Message = dict[str, Any]
Turns = list[Message]


def generate(language: str, count: int, tokens: int, seed: int) -> list[Case]:
    """Each conversation has about `tokens` tokens."""
    phrases = tomllib.loads(files(__package__).joinpath("phrases", f"{language}.toml").read_text("utf-8"))
    return [_Writer(phrases, language, number, seed).case(tokens) for number in range(1, count + 1)]


class _Writer:
    def __init__(self, phrases: dict[str, Any], language: str, number: int, seed: int) -> None:
        self._phrases, self._language, self._id = phrases, language, f"{language}-{number}"
        self._random = random.Random(f"{seed} {self._id}")
        self._turn_of_style = number
        self._placed: list[tuple[float, Turns]] = []  # Each has its place in the conversation, from 0 to 1.
        self._labels: list[LabelledValue] = []
        self._questions: list[ReaderQuestion] = []

    def case(self, tokens: int) -> Case:
        self._constraint_change()
        self._numeric_bounds()
        self._long_range()
        self._counter_examples()
        opening = [{"role": "system", "content": self._phrases["system"]}, *self._user_says(self._phrases["task"])]
        left = tokens - _size(opening) - sum(_size(turns) for _, turns in self._placed)
        while left > 0:
            self._placed.append((self._random.random(), talk := self._small_talk()))
            left -= _size(talk)
        messages = opening + [turn for _, turns in sorted(self._placed, key=lambda pair: pair[0]) for turn in turns]
        return Case(messages, self._labels, self._questions, self._id, self._language, self._phrases["go_on"])

    def _constraint_change(self) -> None:
        scenario, topic = self._topic("constraint_change")
        old, value = self._random.sample(topic["values"], 2)
        first = self._random.choice(scenario["first"]).format(old=old, **topic)
        self._place(self._user_says(first), self._user_says(self._labelled(scenario, "constraint", topic, value)))
        self._ask("constraint_change", topic, value, wrong=[old])

    def _numeric_bounds(self) -> None:
        scenario, topic = self._topic("numeric_bounds")
        value = str(self._random.randrange(210, 1000, 5))  # Numbers in small talk stay below 100.
        self._place(self._user_says(self._labelled(scenario, "constraint", topic, value)))
        self._ask("numeric_bounds", topic, value)

    def _long_range(self) -> None:
        scenario, topic = self._topic("long_range")
        value = self._random.choice(topic["values"])
        turns = self._assistant_says(self._labelled(scenario, "conclusion", topic, value))
        self._placed.append((self._random.random() / 2, turns))
        self._ask("long_range", topic, value)

    def _counter_examples(self) -> None:
        scenario, sample = self._phrases["counter_example"], self._random.sample
        options = iter(sample(scenario["options"], 2 * COUNTER_EXAMPLES))
        topics, reasons = (sample(scenario[name], COUNTER_EXAMPLES) for name in ("topics", "reasons"))
        for number, (topic, reason) in enumerate(zip(topics, reasons, strict=True)):
            one, other = next(options), next(options)
            # The failed option comes first in half of the questions, so that a reader's bias cannot score.
            failed, good = (one, other) if number % 2 else (other, one)
            slots = topic | {"one": one, "other": other, "reason": reason}
            says = self._random.choice([self._user_says, self._assistant_says])
            offer = self._assistant_says(self._random.choice(scenario["first"]).format(**slots))
            self._place(offer, says(self._labelled(scenario, "counter_example", slots, failed, reason)))
            self._ask("counter_example", slots, good, ruled_out=[failed])

    def _small_talk(self) -> Turns:
        talk = self._random.choice(self._phrases["small_talk"])
        slots = {name: self._random.choice(words) for name, words in self._phrases["words"].items()}
        texts = {role: text.format(n=self._random.randrange(3, 100), **slots) for role, text in talk.items()}
        turns: Turns = [{"role": "user", "content": texts["user"]}]
        if "tool" in texts:
            id, arguments = f"call_{len(self._placed)}", json.dumps({"item": slots["thing"]}, ensure_ascii=False)
            call = {"id": id, "type": "function", "function": {"name": "inventory", "arguments": arguments}}
            turns.append({"role": "assistant", "content": None, "tool_calls": [call]})
            turns.append({"role": "tool", "tool_call_id": id, "content": texts["tool"]})
        return [*turns, {"role": "assistant", "content": texts["assistant"]}]

    def _topic(self, name: str) -> tuple[dict[str, Any], dict[str, Any]]:
        return self._phrases[name], self._random.choice(self._phrases[name]["topics"])

    def _labelled(self, scenario: dict[str, Any], type: str, slots: dict[str, Any], value: str, *more: str) -> str:
        """Writes and labels the sentence that matters. The styles take turns, so each has a third of a scenario."""
        self._turn_of_style += 1
        style = STYLES[self._turn_of_style % len(STYLES)]
        sentence: str = self._random.choice(scenario[style]).format(value=value, **slots)
        self._labels.append(LabelledValue(type, [value, *more], f"{style}: {sentence}"))
        return sentence

    def _ask(self, scenario: str, slots: dict[str, Any], answer: str, **others: list[str]) -> None:
        text = f"{self._phrases[scenario]['question'].format(**slots)} {self._phrases['answer_briefly']}"
        self._questions.append(ReaderQuestion(text, [answer], type=scenario, **others))

    def _place(self, *in_order: Turns) -> None:
        self._placed += zip(sorted(self._random.random() for _ in in_order), in_order, strict=True)

    def _user_says(self, text: str) -> Turns:
        return _exchange(text, self._random.choice(self._phrases["acknowledgements"]))

    def _assistant_says(self, text: str) -> Turns:
        return _exchange(self._random.choice(self._phrases["prompts"]), text)


def _exchange(user: str, assistant: str) -> Turns:
    return [{"role": "user", "content": user}, {"role": "assistant", "content": assistant}]


def _size(turns: Turns) -> int:
    return sum(len(encoding("o200k_base").encode_ordinary(turn["content"] or "")) + FRAME_TOKENS for turn in turns)
