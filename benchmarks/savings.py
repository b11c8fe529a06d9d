"""Measures cost and retention with the code of `prefold replay`: `python -m benchmarks.savings [SESSIONS]`.

With no file it plays generated conversations, so every machine prints the same table. A file holds real sessions of
coding agents, converted to Chat Completions, as JSON Lines (plain or gzip). Each line has these fields:

- `id` begins with the client's name and a slash, as in `codex/7`. savings.yaml describes each client's cache.
- `messages` is every turn of the session, without the client's own summaries.
- `times` has an ISO 8601 time for each message.
- `usage` has, for each reply, its `message` index and its `input`, `cache_read`, `cache_write` and `output` tokens.
  `input` counts only what was neither read from the cache nor written to it.
"""

import argparse
import gzip
import json
from collections.abc import Iterable, Iterator
from pathlib import Path

from rich.console import Console

from prefold.apis.common.rawjson import dumps
from prefold.apis.replies.usage import Usage
from prefold.cli.replay import REPORT_WIDTH
from prefold.config.policy_file import load_policy
from prefold.offline.replay.play.parsing import LogParser
from prefold.offline.replay.play.player import Player
from prefold.offline.replay.recording import Compaction, Json, LoggedRequest, Recording, seconds
from prefold.offline.replay.report.results import Results
from prefold.offline.replay.report.table import show
from prefold.offline.samples import agent_run, support_chat
from prefold_policies.prompt.conversation import Api

WORKLOADS = (("Coding agent", agent_run, 16_000), ("Support desk", support_chat, 6000))
COMPACTED_SHARE = 0.6  # If a prompt is smaller than this share of the one before, the client has compacted.
CLIENTS = Path(__file__).with_suffix(".yaml")


def recording_of(line: int, session: Json) -> Recording:
    """Puts an empty summary at each compaction. The replay sizes it, and the head, from the recorded usage."""
    client = session["id"].partition("/")[0]
    messages, previous = list(session["messages"]), Usage()
    requests, compactions = list[LoggedRequest](), list[Compaction]()
    for counts in session["usage"]:
        read, written, at = counts["cache_read"], counts["cache_write"], counts["message"]
        usage = Usage(counts["input"] + read + written, read, written, output=counts["output"])
        if usage == previous or not usage.input:  # A reply that was split into messages repeats its usage.
            continue
        if usage.input < COMPACTED_SHARE * previous.input:
            start = at + len(compactions)
            messages.insert(start, {"role": "user", "content": f"Summary at {at} in session {line}."})
            compactions.append(Compaction(start, start + 1))
        time, previous = seconds(session["times"][at]), usage
        requests.append(LoggedRequest(at + len(compactions), client, time=time, usage=usage, mark=""))
    body = dumps({"messages": messages})
    return Recording(line, Api.CHAT, client, body, tuple(requests), "", session["id"], "", tuple(compactions))


def sessions_in(path: Path) -> Iterator[Recording]:
    with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
        yield from (recording_of(number, json.loads(line)) for number, line in enumerate(file, 1) if line.strip())


def report(title: str, recordings: Iterable[Recording], budget: int, policy: Path | None) -> None:
    player = Player(LogParser(load_policy(policy, budget=budget), "default"), results := Results(), sweep={})
    for recording in recordings:
        player.play(recording)
    console = Console(width=REPORT_WIDTH)
    console.print(f"\n{title}, with a budget of {budget:,} tokens", style="bold", highlight=False, markup=False)
    show(results, None, console)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sessions", type=Path, nargs="?")
    parser.add_argument("--budget", type=int, default=100_000, help="for real sessions")
    parser.add_argument("--policy", type=Path, help=f"for real sessions it must have the `models` of {CLIENTS.name}")
    parser.add_argument("--conversations", type=int, default=10, help="how many of each kind to generate")
    parser.add_argument("--model", default="gpt-5.6", help="for generated conversations")
    options = parser.parse_args()
    if options.sessions:
        report("Real sessions", sessions_in(options.sessions), options.budget, options.policy or CLIENTS)
        return
    for title, generate, budget in WORKLOADS:
        bodies = (dumps(generate(seed).body()) for seed in range(options.conversations))
        report(title, (Recording(1, Api.CHAT, options.model, body) for body in bodies), budget, options.policy)


if __name__ == "__main__":
    main()
