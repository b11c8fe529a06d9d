"""Made-up conversations for the demo and the benchmarks. A seed gives the same one each time."""

from prefold.offline.samples.agent import agent_run
from prefold.offline.samples.support import support_chat
from prefold.offline.samples.transcript import Message, Transcript

__all__ = ["Message", "Transcript", "agent_run", "support_chat"]
