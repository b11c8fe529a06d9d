"""Runs Claude Code, Codex CLI and opencode against a base URL, and scripts the model that they talk to."""

import json
import subprocess
import sys
from pathlib import Path

from aiohttp import web

from prefold import Engine
from prefold.apis.replies.usage import Usage
from prefold.apis.routing.paths import route_of
from prefold_policies.prompt.conversation import Api
from tests.support.packages import Npm, offline_environment
from tests.support.replies import reply_body, reply_events, responses_events
from tests.support.wire import prose

CLAUDE_CODE = Npm(("@anthropic-ai/claude-code@2.1.358",))
CODEX = Npm(("@openai/codex@0.177.3",))
OPENCODE = Npm(("opencode-ai@1.19.5",))

TASK = "Read every note in this folder. Never change notes/frozen.txt."
DONE = "All the notes are read."

CLAUDE_CODE_OFFLINE = {"ANTHROPIC_API_KEY": "sk-test", "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}
_COUNTER = Engine()
_CODEX_OFFLINE = """
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
otel.metrics_exporter = "none"
features.plugins = false
features.apps = false
"""


def write_notes(folder, count):
    """Each takes about 1,000 tokens, and opens with a line of its own."""
    folder.mkdir()
    for number in range(count):
        lines = [
            f"Note {number} is filed under case_{number}_7731.",
            *(prose(12, number * 100 + at) for at in range(70)),
        ]
        (folder / f"note_{number}.txt").write_text("\n".join(lines))
    return folder


def run_claude_code(url, folder, home, *options):
    environment = offline_environment(home, ANTHROPIC_BASE_URL=url, **CLAUDE_CODE_OFFLINE)
    return last_line_of([CLAUDE_CODE.program("claude"), *options, "--print", TASK], folder, environment)


def configure_codex(settings, home):
    (home / ".codex").mkdir(parents=True)
    (home / ".codex" / "config.toml").write_text(_CODEX_OFFLINE + settings)


def run_codex(settings, folder, home, key="sk-test"):
    """`settings` is TOML. Returns the last thing that the agent said."""
    configure_codex(settings, home)
    environment = offline_environment(home, CODEX_API_KEY=key, OPENAI_API_KEY=key)
    return last_line_of([CODEX.program("codex"), "exec", "--skip-git-repo-check", TASK], folder, environment)


def run_opencode(model, provider, folder, home):
    settings = {"autoupdate": False, "share": "disabled", "provider": {model.partition("/")[0]: provider}}
    (folder / "opencode.json").write_text(json.dumps(settings))
    command = [OPENCODE.program("opencode"), "run", "--model", model, "--title", "Notes", TASK]
    return last_line_of(command, folder, offline_environment(home))


def run_sdk_loop(sdk, url, folder, home):
    environment = offline_environment(
        home, ANTHROPIC_BASE_URL=url, ANTHROPIC_API_KEY="sk-test", GOOGLE_GEMINI_BASE_URL=url, GEMINI_API_KEY="sk-test"
    )
    return last_line_of(
        [sys.executable, "-P", Path(__file__).with_name("sdk_tool_loop.py"), sdk, TASK], folder, environment
    )


def last_line_of(command, folder, environment):
    run = subprocess.run(
        command, cwd=folder, env=environment, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=240
    )
    assert run.returncode == 0, run.stdout + run.stderr
    return run.stdout.strip().splitlines()[-1]


def in_javascript(name):
    return "exec", f'text(await tools.exec_command({{cmd: "cat {name}", login: false}}))'


def in_a_shell(name):
    return "exec_command", {"cmd": f"cat {name}", "login": False}


def with_the_read_tool(name):
    return "read", {"filePath": name}


def signature_of(number):
    return f"signed-{number:05}"  # Google's SDK takes only base64


class NoteReader:
    """An upstream handler: a model that reads one note in each reply, with signed reasoning, and then says DONE.

    `call` makes (tool, arguments) from a file's name. It reports the size that prefold estimates, so that the proxy has
    nothing to learn, unless `reported` gives a number for the reply. `then` holds further calls, one for each reply
    after the last note.
    """

    def __init__(self, count, call, reported=None, then=()):
        self._calls = [*(call(f"note_{number}.txt") for number in range(count)), *then]
        self._reported = reported or {}
        self._replies = 0

    async def __call__(self, request, received):
        route = route_of(request.method, request.path)
        api, tokens = route.api, _COUNTER.shape(received.body, route.api, model=route.model).tokens_received
        if not (route.streams or received.json.get("stream")):
            return web.json_response(reply_body(api, **self._next(api, tokens)))
        if b'"compaction_trigger"' in received.body:
            compaction = {"id": "cmp_1", "type": "compaction", "encrypted_content": "sealed-summary"}
            events = responses_events(reply_body(api) | {"output": [compaction]})
        else:
            events = _events(api, self._replies, self._next(api, tokens))
        return web.Response(body=b"".join(events), content_type="text/event-stream")

    def _next(self, api, tokens):
        number, self._replies = self._replies, self._replies + 1
        reply = {"text": DONE, "usage": Usage(input=self._reported.get(number, tokens), output=5)}
        reply["signature"] = None if api is Api.CHAT else signature_of(number)
        if number < len(self._calls):
            tool, arguments = self._calls[number]
            text = arguments if isinstance(arguments, str) else json.dumps(arguments)
            reply |= {"text": f"Next is note {number}.", "calls": [(f"call_{number}", tool, text)]}
        return reply


def _events(api, number, reply):
    if api is not Api.RESPONSES:  # Claude Code takes replies that share an id for one
        return [event.replace(b'"msg_1"', b'"msg_%d"' % number) for event in reply_events(api, **reply)]
    return responses_events(numbered_reply(api, number, reply))


def numbered_reply(api, number, reply):
    response = reply_body(api, **reply)
    response["id"] = f"reply_{number}"
    for item in response.get("output", ()):
        item["id"] += f"_{number}"  # Codex takes an id that it has seen before for a repeat
        if item.get("name") == "exec":  # its input is JavaScript, not JSON
            item |= {"type": "custom_tool_call", "input": item.pop("arguments")}
    return response
