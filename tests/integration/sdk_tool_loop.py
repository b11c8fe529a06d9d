"""An application whose SDK runs the tool loop, and whose `prefold_read` does nothing.

Usage: sdk_tool_loop.py SDK TASK, with the SDK's own variables for its base URL and key.
"""

import sys
from pathlib import Path


def read_note(name: str) -> str:
    """Read one note."""
    return Path(name).read_text()


def prefold_read(what: str) -> str:
    """Read earlier turns, by their ids or by words to find."""
    return ""


def with_anthropic(task):
    import anthropic

    runner = anthropic.Anthropic().beta.messages.tool_runner(
        model="claude-opus-5-6",
        max_tokens=1000,
        messages=[{"role": "user", "content": task}],
        tools=[anthropic.beta_tool(read_note), anthropic.beta_tool(prefold_read)],
        stream=True,
    )
    return runner.until_done().content[-1].text


def with_google(task):
    from google import genai

    config = {"tools": [read_note, prefold_read], "automatic_function_calling": {"maximum_remote_calls": 100}}
    with genai.Client() as client:
        return client.chats.create(model="gemini-3-pro", config=config).send_message(task).text


if __name__ == "__main__":
    sdk, task = sys.argv[1:]
    print({"anthropic": with_anthropic, "google": with_google}[sdk](task))
