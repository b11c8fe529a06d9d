"""A wholesale customer who goes through many orders with a support assistant, and sets conditions along the way."""

import json
from random import Random
from typing import Any

from prefold.offline.samples.transcript import Transcript, tool

_GOODS = ("desk lamp", "shelf unit", "office chair", "floor mat", "whiteboard", "filing box", "monitor arm", "kettle")
_CITIES = ("Lisbon", "Ghent", "Tampere", "Graz", "Leeds", "Porto", "Lyon", "Bergen", "Turin", "Cork")
_MONTHS = ("March", "April", "June", "September", "October")
_STAGES = ("ordered", "packed", "collected by the carrier", "at the depot", "out for delivery")
_QUESTIONS = ("Where is order {order}?", "Can you check on {order} for me?", "Next one is {order}. Has it left yet?")
_CONDITIONS = (
    "Delivery for that one must not cost more than {amount} EUR.",
    "It has to arrive before {month} {day}, or it is no use to us.",
    "Please send it to our {city} branch instead, and never to the head office.",
    "Don't accept a substitute unless it is under {amount} EUR.",
    "Put the reference PO-{reference} on that invoice.",
)

SYSTEM = "\n".join(
    [
        "You are the support assistant of a wholesaler of office goods. Look an order up before you speak of it.",
        "Confirm each change in one sentence. Promise no date that the carrier has not given.",
        *(
            f"Returns of a {good}: unused and in its box, it is refunded in full within {14 + 2 * number} days. "
            f"If it came damaged, ask for a photograph, and offer a replacement before a refund. The customer pays "
            f"for the return only when they ordered the wrong {good}."
            for number, good in enumerate(_GOODS)
        ),
        *(
            f"Deliveries to {city} take {2 + number % 4} working days. A pallet needs someone to sign for it, and the "
            f"carrier tries twice before it takes the goods back to the {city} depot, where they wait for a week. "
            "A change of address is free until the order is packed."
            for number, city in enumerate(_CITIES)
        ),
    ]
)
TOOLS = [
    tool("add_note", "Leave an instruction on an order for the warehouse.", order="string", note="string"),
    tool("get_order", "Show an order's lines and where it is.", order="string"),
    tool("issue_refund", "Refund an amount, in euros, against a payment.", payment="string", amount="number"),
]


def support_chat(seed: int, orders: int = 30) -> Transcript:
    random, chat = Random(seed), Transcript(SYSTEM, TOOLS)
    chat.user(f"Hello, this is account {random.randint(10_000, 99_999)}. I would like to go through our open orders.")
    chat.assistant("Of course. Which order shall we start with?")
    seen: list[dict[str, Any]] = []
    for _ in range(orders):
        seen.append(order := _order(random))
        _track(random, chat, order)
        if random.random() < 0.5:
            _set_condition(random, chat, order)
        if random.random() < 0.2:
            _refund(random, chat, random.choice(seen))
    chat.user("That is all for today, thank you.")
    chat.assistant("You are welcome. The warehouse has your notes.")
    return chat


def _order(random: Random) -> dict[str, Any]:
    lines = [
        {"sku": f"SK{random.randint(1000, 9999)}", "name": good, "count": random.randint(1, 40), "eur": _price(random)}
        for good in random.sample(_GOODS, random.randint(2, 6))
    ]
    month, day = random.choice(_MONTHS), random.randint(1, 20)
    stages = enumerate(_STAGES[: random.randint(1, len(_STAGES))], day)
    return {
        "order": f"W{random.randint(100_000, 999_999)}",
        "payment": f"pay_{random.getrandbits(32):08x}",
        "lines": lines,
        "tracking": [
            {"date": f"{month} {on}", "stage": stage, "place": random.choice(_CITIES)} for on, stage in stages
        ],
    }


def _price(random: Random) -> float:
    return random.randint(500, 20_000) / 100


def _track(random: Random, chat: Transcript, order: dict[str, Any]) -> None:
    name, latest = order["order"], order["tracking"][-1]
    chat.user(random.choice(_QUESTIONS).format(order=name))
    chat.call(None, "get_order", {"order": name}, json.dumps(order))
    chat.assistant(f"Order {name} was {latest['stage']} in {latest['place']} on {latest['date']}.")


def _set_condition(random: Random, chat: Transcript, order: dict[str, Any]) -> None:
    condition = random.choice(_CONDITIONS).format(
        amount=f"{_price(random):.2f}",
        month=random.choice(_MONTHS),
        day=random.randint(10, 28),
        city=random.choice(_CITIES),
        reference=random.randint(1000, 9999),
    )
    chat.user(condition)
    chat.call(None, "add_note", {"order": order["order"], "note": condition}, '{"saved": true}')
    chat.assistant("I have passed that on to the warehouse.")


def _refund(random: Random, chat: Transcript, order: dict[str, Any]) -> None:
    line = random.choice(order["lines"])
    chat.user(f"One {line['name']} in {order['order']} is not needed after all. Please refund it.")
    chat.call(None, "issue_refund", {"payment": order["payment"], "amount": line["eur"]}, '{"refunded": true}')
    chat.assistant(f"I have refunded {line['eur']:.2f} EUR for the {line['name']}.")
