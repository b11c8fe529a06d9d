"""Cost and retention on the project's own conversations: `python -m benchmarks.savings`.

The conversations are generated from seeds and the provider's cache is simulated, so every machine gives the same table.
"""

import argparse

from rich.console import Console

from prefold.apis.common.rawjson import dumps
from prefold.config.policy_file import load_policy
from prefold.offline.replay.formats.recording import Recording
from prefold.offline.replay.player import Player
from prefold.offline.replay.results import Results
from prefold.offline.replay.scripts import Scripts
from prefold.offline.replay.table import show
from prefold.offline.samples import agent_run, support_chat
from prefold_policies.prompt.conversation import Api

WORKLOADS = (("Coding agent", agent_run, 16_000), ("Support desk", support_chat, 6000))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--conversations", type=int, default=10, help="of each kind")
    parser.add_argument("--model", default="gpt-5.6")
    arguments, console = parser.parse_args(), Console()
    for title, generate, budget in WORKLOADS:
        player = Player(Scripts(load_policy(None, budget=budget), "default"), results := Results(), sweep={})
        for seed in range(arguments.conversations):
            player.play(Recording(seed, Api.CHAT, arguments.model, dumps(generate(seed).body())))
        console.print(f"\n{title}, with a budget of {budget:,} tokens", style="bold", highlight=False)
        show(results, None, console)


if __name__ == "__main__":
    main()
