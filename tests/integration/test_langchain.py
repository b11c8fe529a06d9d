"""A retrieval chain that rewrites its system prompt for each question keeps its cached prefix through the proxy."""

import subprocess
from itertools import pairwise
from pathlib import Path

import pytest

from tests.support.packages import Pip, offline_environment

LANGCHAIN = Pip(("langchain-openai==1.8.11",))
CHAIN = Path(__file__).with_name("retrieval_chain.py")


@pytest.mark.parametrize(
    ("tags", "defaults"),
    [
        (("<prefold-volatile>", "</prefold-volatile>"), None),
        (("<context>", "</context>"), {"order": {"volatile_blocks": [{"start": "<context>", "end": "</context>"}]}}),
    ],
    ids=["marked-in-the-prompt", "named-by-the-policy"],
)
def test_retrieved_context_moves_behind_the_history(tapped, upstream, tmp_path, tags, defaults):
    tap = tapped(defaults=defaults)
    upstream.reply = {"text": "Ask the desk."}
    command = [LANGCHAIN.program("python"), "-P", CHAIN, f"{tap.url}/v1", *tags]

    answers = subprocess.check_output(command, env=offline_environment(tmp_path / "home"), text=True, timeout=240)

    assert answers.splitlines() == ["Ask the desk."] * 5
    sent, forwarded = ([request.json["messages"] for request in side.requests] for side in (tap, upstream))
    assert len({messages[0]["content"] for messages in sent}) == 5, "going direct, no two prompts share a message"
    for before, after in pairwise(forwarded):
        assert after[: len(before) - 1] == before[:-1], "all but the newest message, which carries the context"
    for original, messages in zip(sent, forwarded, strict=True):
        [article] = [line for line in original[0]["content"].splitlines() if line.startswith("The article")]
        assert article in str(messages[-1])
        assert "The article" not in str(messages[:-1])
        assert "Use three sentences at most." in messages[0]["content"]
    assert upstream.last.json["stream_options"] == {"include_usage": True}, "LangChain does not ask for usage"
