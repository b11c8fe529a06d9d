"""Writes sessions as the agents log them, and runs `prefold replay`."""

import json
import tempfile
from datetime import UTC, datetime
from pathlib import Path

from rich.progress import Progress
from typer.testing import CliRunner

from prefold.cli import app
from prefold.config.policy_file import load_policy
from prefold.offline.replay.logs.files import files_under
from prefold.offline.replay.logs.records import entries_in
from prefold.offline.replay.logs.values import JsonValue
from prefold.offline.replay.play.parsing import LogParser
from prefold.offline.replay.recording import Recording
from prefold.offline.replay.run import Replay

START = 1_790_000_000


def invoke(*arguments):
    return CliRunner().invoke(app, ["replay", *map(str, arguments)], catch_exceptions=False)


def replay(*arguments):
    return json.loads(invoke(*arguments, "--json").stdout)


def results_of(data, budget=None, parser=None):
    """Unlike the command, it has results even if nothing could be played."""
    played = Replay(parser or LogParser(load_policy(None, budget=budget), "default"), Progress(disable=True))
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(data)
        played.run(files_under([Path(file.name)]))
    return played.results


def recordings(values):
    found = entries_in(JsonValue(line, json.dumps(value).encode()) for line, value in enumerate(values, 1))
    return [each for each in found if isinstance(each, Recording)]


def save(path, values):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(value) + "\n" for value in values))
    return path


def stamp(seconds):
    return datetime.fromtimestamp(START + seconds, UTC).isoformat().replace("+00:00", "Z")


class ClaudeLog:
    """Each method returns the uuid of the last line that it wrote. Set `parent` to one, to branch from there."""

    def __init__(self, session="s1", **fields):
        self.lines = [{"type": "file-history-snapshot", "messageId": "0", "snapshot": {}}]
        self.fields, self.parent, self.time = {"sessionId": session, **fields}, None, 0

    def line(self, line_type, **fields):
        uuid, self.time = f"{'-'.join(map(str, self.fields.values()))}-{len(self.lines)}", self.time + 1
        links = {"uuid": uuid, "parentUuid": self.parent, "timestamp": stamp(self.time)}
        self.lines.append({"type": line_type, **links, **self.fields, **fields})
        self.parent = uuid
        return uuid

    def user(self, content, **fields):
        return self.line("user", message={"role": "user", "content": content}, **fields)

    def reply(self, *blocks, read=0, written=20_000, output=1, hour=False, model="claude-sonnet-4-6"):
        """A block is text, or as the API has it."""
        usage = {"input_tokens": 0, "cache_read_input_tokens": read, "cache_creation_input_tokens": written}
        usage |= {"output_tokens": output, "cache_creation": {"ephemeral_1h_input_tokens": written * hour}}
        message = {"id": f"msg_{self.parent}", "role": "assistant", "model": model, "usage": usage}
        for block in blocks:
            content = [{"type": "text", "text": block} if isinstance(block, str) else block]
            self.line("assistant", message=message | {"content": content})
        return self.parent

    def result(self, call_id, text):
        return self.user([{"type": "tool_result", "tool_use_id": call_id, "content": text}])


def tool_use(call_id, path="a.py"):
    return {"type": "tool_use", "id": call_id, "name": "Read", "input": {"file_path": path}}


class CodexLog:
    def __init__(self, session="c1", start=0, **meta):
        self.lines, self.time = [], start
        self.line("session_meta", id=session, base_instructions={"text": "You are a coding agent."}, **meta)
        self.line("turn_context", model="gpt-5.4", truncation_policy={"mode": "tokens", "limit": 10_000})

    def line(self, line_type, **payload):
        self.time += 1
        self.lines.append({"timestamp": stamp(self.time), "type": line_type, "payload": payload})

    def say(self, role, text):
        block = {"type": "output_text" if role == "assistant" else "input_text", "text": text}
        self.line("response_item", type="message", role=role, content=[block])

    def call(self, call_id):
        self.line("response_item", type="function_call", name="shell", arguments="{}", call_id=call_id)

    def output(self, call_id, text="ok"):
        self.line("response_item", type="function_call_output", call_id=call_id, output=text)

    def usage(self, tokens, cached=0, output=5):
        counts = {"input_tokens": tokens, "cached_input_tokens": cached, "output_tokens": output}
        self.line("event_msg", type="token_count", info={"last_token_usage": counts})

    def exchange(self, question, answer, tokens):
        self.say("user", question)
        self.say("assistant", answer)
        self.usage(tokens)
