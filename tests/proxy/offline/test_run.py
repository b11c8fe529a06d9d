import os
import pty
import signal
import subprocess
import sys
from collections import Counter

import pytest

from prefold.apis.registry import VENDORS
from prefold.errors import StartupError
from prefold.offline.embedded import savings_in
from prefold.offline.environment import base_url_in, bypassing_proxies, leading_to
from prefold.offline.run import claude_code_variables, with_base_url
from tests.support.upstream import RecordingUpstream

OPENAI, ANTHROPIC, _ = VENDORS
VARIABLES = [name for vendor in VENDORS for name in vendor.url_variables]

# urllib honours HTTP_PROXY and NO_PROXY as the SDKs do, and starts in a fraction of their time.
CLIENT = """
import json, os, sys, urllib.request
said = [{"role": "user", "content": "Hello"}]
for variable, path, body in [
    ("OPENAI_BASE_URL", "/chat/completions", {"model": "gpt-5.6", "messages": said}),
    ("OPENAI_API_BASE", "/responses", {"model": "gpt-5.6", "input": said}),
    ("OPENAI_BASE_URL", "/models", None),
    ("ANTHROPIC_BASE_URL", "/v1/messages", {"model": "claude-sonnet-5", "messages": said}),
    ("GOOGLE_GEMINI_BASE_URL", "/v1beta/models/gemini-3.5-flash:generateContent", {"contents": []}),
]:
    request = urllib.request.Request(os.environ[variable] + path, body and json.dumps(body).encode())
    assert urllib.request.urlopen(request).headers["Prefold-Request-Id"]
print(input(), *sys.argv[1:])
sys.exit(7)
"""
COUNTS_INTERRUPTS = """
import signal
signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT, signal.SIGTERM})
print("ready", flush=True)
while signal.sigwait({signal.SIGINT, signal.SIGTERM}) == signal.SIGINT:
    print("interrupted", flush=True)
"""


def heed_interrupts():
    """A suite that runs in the background inherits SIGINT as ignored."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


@pytest.fixture
def start(upstream, tmp_path):
    """Every variable leads to loopback, so that no mistake can reach a vendor."""
    started = []

    def start(*arguments, env=None, **popen):
        inherited = {name: value for name, value in os.environ.items() if not name.lower().endswith("_proxy")}
        environment = inherited | dict.fromkeys(VARIABLES, upstream.url) | (env or {})
        command = [sys.executable, "-m", "prefold", "run", "--data-dir", tmp_path, *arguments]
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        started.append(subprocess.Popen(command, env=environment, text=True, start_new_session=True, **pipes | popen))
        return started[-1]

    yield start
    for process in started:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
        process.communicate()


@pytest.fixture
def other_upstream():
    server = RecordingUpstream()
    yield server
    server.close()


def test_each_api_goes_where_its_variable_led_and_the_command_keeps_its_terminal(
    start, upstream, other_upstream, tmp_path
):
    variables = dict.fromkeys(OPENAI.url_variables, f"{upstream.url}/team/v1") | {
        "ANTHROPIC_BASE_URL": f"{other_upstream.url}/claude",
        "GOOGLE_GEMINI_BASE_URL": f"{upstream.url}/google?key=SECRET",
        "HTTP_PROXY": other_upstream.url,  # which must never be asked for prefold itself
        "NO_PROXY": upstream.url.removeprefix("http://"),
    }
    process = start("--log", tmp_path / "log", "--", sys.executable, "-c", CLIENT, "--budget", env=variables)
    out, err = process.communicate("typed\n")
    assert (process.returncode, out) == (7, "typed --budget\n")
    assert [received.path for received in upstream.requests] == [
        *("/team/v1/chat/completions", "/team/v1/responses", "/team/v1/models"),
        "/google/v1beta/models/gemini-3.5-flash:generateContent?key=SECRET",
    ]
    [by_proxy] = other_upstream.requests
    assert by_proxy.path == f"{other_upstream.url}/claude/v1/messages"
    assert f"Anthropic requests go to {other_upstream.url}/claude\n" in err
    assert "5 requests" in err and "Saved an estimated" in err and "SECRET" not in err
    assert all(line.startswith("prefold: ") for line in err.splitlines())
    assert (tmp_path / "log").read_text().count('"event":"request"') == 5


def test_a_signal_is_passed_on_and_shows_in_the_exit_status(start):
    process = start("sh", "-c", "echo ready; exec sleep 60", preexec_fn=heed_interrupts)
    assert process.stdout.readline() == "ready\n"
    process.send_signal(signal.SIGINT)
    assert "No request came" in process.communicate()[1]
    assert process.returncode == 128 + signal.SIGINT


def test_ctrl_c_reaches_the_command_once_and_leaves_the_proxy_running(start):
    keyboard, terminal = pty.openpty()

    def take_terminal():
        heed_interrupts()
        os.open(os.ttyname(terminal), os.O_RDWR)

    process = start("--", sys.executable, "-c", COUNTS_INTERRUPTS, preexec_fn=take_terminal)
    assert process.stdout.readline() == "ready\n"
    process.send_signal(signal.SIGSTOP)  # so that a second interrupt could not merge with the first
    os.write(keyboard, b"\x03")
    assert process.stdout.readline() == "interrupted\n"
    process.terminate()
    process.send_signal(signal.SIGCONT)
    assert (process.communicate()[0], process.returncode) == ("", 0)
    os.close(keyboard)
    os.close(terminal)


def test_a_missing_command_ends_as_in_a_shell(start, tmp_path):
    process = start("--", tmp_path / "absent")
    assert "cannot run" in process.communicate()[1]
    assert process.returncode == 127


@pytest.mark.parametrize(
    ("vendor", "base_url", "ending"),
    [
        (OPENAI, None, "/v1"),
        (OPENAI, "http://upstream/v1/", "/v1"),
        (OPENAI, "http://upstream/api", ""),
        (ANTHROPIC, None, ""),
        (ANTHROPIC, "http://upstream/v1", "/v1"),
    ],
)
def test_the_new_base_url_ends_as_the_old_one_did(vendor, base_url, ending):
    assert set(leading_to("http://prefold", vendor, base_url).values()) == {f"http://prefold{ending}"}


def test_a_bad_or_ambiguous_variable_is_named():
    assert base_url_in({"OPENAI_BASE_URL": " ", "OPENAI_API_BASE": "http://one"}, OPENAI) == "http://one"
    with pytest.raises(StartupError, match="OPENAI_BASE_URL and OPENAI_API_BASE name different"):
        base_url_in({"OPENAI_BASE_URL": "http://one", "OPENAI_API_BASE": "http://two"}, OPENAI)
    with pytest.raises(StartupError, match="ANTHROPIC_BASE_URL must be a URL"):
        base_url_in({"ANTHROPIC_BASE_URL": "upstream"}, ANTHROPIC)


@pytest.mark.parametrize(("given", "made"), [({}, "us"), ({"NO_PROXY": "intra"}, "intra,us"), ({"no_proxy": "*"}, "*")])
def test_hosts_that_bypassed_the_http_proxy_still_do(given, made):
    assert bypassing_proxies(given, "us") == {"no_proxy": made, "NO_PROXY": made}


def test_a_loss_shows_as_a_loss_and_an_unknown_price_as_unknown():
    said = " ".join(savings_in(Counter(requests=3, cost_usd=1.5, direct_cost_usd=1.0, unpriced_requests=1)))
    assert "Lost an estimated $0.50 (50%)" in said and "price is unknown: 1" in said


@pytest.mark.parametrize(
    ("environment", "upstream", "added"),
    [
        ({}, None, {"ENABLE_TOOL_SEARCH", "CLAUDE_CODE_ENABLE_FINE_GRAINED_TOOL_STREAMING"}),
        ({}, "http://gateway.invalid", {"ENABLE_TOOL_SEARCH"}),
        ({"ENABLE_TOOL_SEARCH": "false"}, "http://gateway.invalid", set()),
        ({"ANTHROPIC_BASE_URL": "http://gateway.invalid"}, None, set()),
    ],
)
def test_claude_code_keeps_the_features_that_it_would_have_had(environment, upstream, added):
    assert set(claude_code_variables(environment, upstream)) == added


@pytest.mark.parametrize(
    ("settings", "redirected"),
    [
        ("", True),
        ('model_provider = "openai"', True),
        ('openai_base_url = "x"', False),
        ('model_provider = "x"', False),
    ],
)
def test_codex_is_told_the_url_unless_it_has_a_server_of_its_own(tmp_path, settings, redirected):
    (tmp_path / "config.toml").write_text(settings)
    environment = {"CODEX_HOME": str(tmp_path), "OPENAI_BASE_URL": "http://127.0.0.1:1/v1"}
    flag = ["--config", 'openai_base_url="http://127.0.0.1:1/v1"'] * redirected
    assert with_base_url(["bin/codex", "exec"], environment) == ["bin/codex", *flag, "exec"]
    assert with_base_url(["python", "codex"], environment) == ["python", "codex"]
