"""`prefold serve` as an operator runs it."""

import asyncio
import json
import re
import signal
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest
from aiohttp import web

from prefold.flow.bodies import zstd
from tests.support import wire
from tests.support.background import wait_for
from tests.support.pipes import full_pipe
from tests.support.proxy import ProxyClient
from tests.support.redis import unused_ports
from tests.support.replies import reply_events

CHAT = "/v1/chat/completions"
HELLO = wire.request("chat", [wire.user("PRIVATE words")])


def test_it_prints_the_base_url_and_logs_one_line_a_request(start_process):
    proxy = start_process(env={"PREFOLD_BUDGET": "3", "PREFOLD_PORT": "tcp://10.0.0.1:8787"})
    assert f"base_url={proxy.url}/v1" in proxy.log
    reply = proxy.post(CHAT, HELLO)
    [line] = wait_for(lambda: [line for line in proxy.log.splitlines() if '"event":"request"' in line])
    assert json.loads(line)["id"] == reply.headers["Prefold-Request-Id"]
    assert json.loads(line)["status"] == 400
    assert "PRIVATE" not in proxy.log
    assert "sk-test" not in proxy.log


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--budget", "0"], "--budget"),
        (["--upstream", "localhost:8000"], "--upstream must be a URL"),
        (["--policy", "absent.yaml"], "absent.yaml"),
        ([], "in use"),
    ],
)
def test_a_bad_flag_or_a_busy_port_gets_one_line(flags, cause, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        command = [
            sys.executable,
            "-m",
            "prefold",
            "serve",
            "--port",
            str(busy.getsockname()[1]),
            "--data-dir",
            tmp_path,
        ]
        ended = subprocess.run([*command, *flags], capture_output=True, text=True, timeout=60)
    [line] = ended.stderr.splitlines()
    assert ended.returncode != 0
    assert cause in line


def test_sigterm_fails_readiness_finishes_open_streams_and_flushes(start_process, upstream):
    go_on = threading.Event()
    first, *rest = reply_events("chat")

    async def halting(request, received):
        response = web.StreamResponse(headers={"Content-Type": "text/event-stream"})
        await response.prepare(request)
        await response.write(first)
        await asyncio.to_thread(go_on.wait, 30)
        await response.write(b"".join(rest))
        return response

    upstream.handler, proxy = halting, start_process()
    with proxy.http.stream("POST", CHAT, json=HELLO | {"stream": True}) as reply:
        proxy.process.send_signal(signal.SIGTERM)
        wait_for(lambda: proxy.http.get("/readyz").status_code == 503)
        go_on.set()
        assert reply.read().endswith(b"data: [DONE]\n\n")
    assert proxy.process.wait(30) == 0
    assert reply.headers["Prefold-Request-Id"] in proxy.log


def test_a_worker_that_dies_is_replaced_and_none_outlives_the_supervisor(start_process):
    proxy = start_process("--workers", 2)
    supervisor = psutil.Process(proxy.process.pid)
    first, second = wait_for(lambda: len(supervisor.children()) == 2 and supervisor.children())
    first.kill()
    wait_for(lambda: len({*supervisor.children()} - {first, second}) == 1)
    assert proxy.post(CHAT, HELLO, {"Connection": "close"}).status_code == 200
    workers = supervisor.children()
    supervisor.kill()

    def ended(worker):
        return not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE

    wait_for(lambda: all(map(ended, workers)))


def test_it_contacts_nothing_but_its_upstream(start_process, upstream, tmp_path):
    """With an empty tokenizer cache, and every other route to the network pointing at a listener of ours."""
    with socket.create_server(("127.0.0.1", 0)) as elsewhere:
        trap = f"http://127.0.0.1:{elsewhere.getsockname()[1]}"
        variables = {
            "TIKTOKEN_CACHE_DIR": str(tmp_path),
            "http_proxy": trap,
            "https_proxy": trap,
            "no_proxy": "127.0.0.1",
        }
        proxy = start_process(env=variables)
        for model in ("gpt-4", "gpt-5.4"):
            assert proxy.post(CHAT, HELLO | {"model": model}).status_code == 200
        assert "prefold_input_tokens_total" in proxy.http.get("/metrics").text
        peers = {
            link.raddr.port
            for link in psutil.Process(proxy.process.pid).net_connections()
            if link.raddr and f":{link.laddr.port}" not in proxy.url
        }
        assert peers == {int(upstream.url.rpartition(":")[2])}
        elsewhere.setblocking(False)
        with pytest.raises(BlockingIOError):
            elsewhere.accept()


def test_each_limit_refuses_under_a_memory_cap(start_process):
    """The cap is on data, and is far below what decoding or parsing any of these would take."""
    proxy = start_process(env={"MALLOC_ARENA_MAX": "1"})
    psutil.Process(proxy.process.pid).rlimit(psutil.RLIMIT_DATA, (700 << 20, 700 << 20))
    bomb = zstd.compress(bytes(64 << 20)) * 32
    for body, headers, code in [
        (bomb, {"Content-Encoding": "zstd"}, "request_too_large"),
        (b'{"messages":[[%b0]]}' % (b"[]," * 20_000_000), {}, "too_many_values"),
        (b'{"messages":[%b0]}' % (b"0," * 1_000_000), {}, "too_many_items"),
        (b'{"messages":' + b"[" * 30_000_000, {}, "nesting_too_deep"),
        (b"{}", {"Prefold-Documents": ",".join(map(str, range(5000)))}, "invalid_header"),
    ]:
        assert proxy.post(CHAT, body, headers).json()["error"]["code"] == code
    assert proxy.post(CHAT, HELLO).status_code == 200


def workers_of(proxy, count=2):
    supervisor = psutil.Process(proxy.process.pid)
    return wait_for(lambda: len(children := supervisor.children()) == count and children)


def test_a_new_worker_gets_the_last_good_policy_while_the_file_holds_a_typo(start_process, upstream, tmp_path):
    def is_enforced():
        proxy.post(CHAT, HELLO, {"Connection": "close"}).raise_for_status()
        return "Be brief." in upstream.last.text

    path = tmp_path / "policy.yaml"
    path.write_text("version: 1")
    proxy = start_process("--workers", 2, "--policy", path)
    (tmp_path / "style.md").write_text("Be brief.")
    guards = [{"tool": "refund", "arguments": {"properties": {"amount": {"type": "number", "maximum": 5}}}}]
    rule = {"match": {"model": "gpt-*"}, "set": {"reference_files": ["style.md"], "guards": guards}}
    path.write_text(json.dumps({"version": 1, "rules": [rule]}))
    wait_for(lambda: proxy.log.count("policy_reloaded") == 2)
    path.write_text("version: 1\nrulez: []")
    (tmp_path / "style.md").unlink()
    killed = workers_of(proxy)
    for worker in killed:
        worker.kill()
    wait_for(lambda: not any(worker.is_running() for worker in killed))
    proxy.http = ProxyClient(proxy.url).http  # the old client may hold a connection to a worker that is gone
    assert is_enforced()
    path.write_text("version: 1")
    wait_for(lambda: not is_enforced())


@pytest.mark.parametrize(("log", "workers"), [("unread", 2), ("full", 1)])
def test_a_log_that_takes_nothing_stops_no_start_request_or_shutdown(upstream, tmp_path, log, workers):
    """The policy earns a warning, so that even the start has a line to write."""
    (tmp_path / "policy.yaml").write_text("{version: 1, defaults: {guards: [{tool: a, arguments: {maximum: 5}}]}}")
    [port] = unused_ports()
    flags = ["--port", port, "--upstream", upstream.url, "--data-dir", tmp_path, "--policy", tmp_path / "policy.yaml"]
    command = [sys.executable, "-m", "prefold", "serve", *map(str, flags), "--workers", str(workers)]
    with full_pipe() if log == "unread" else Path("/dev/full").open("wb") as output, ExitStack() as stack:
        process = stack.enter_context(subprocess.Popen(command, stdout=output, stderr=output))
        stack.callback(process.kill)
        proxy = ProxyClient(f"http://127.0.0.1:{port}")
        stack.callback(proxy.http.close)
        wait_for(lambda: is_listening(port), 60)
        assert {proxy.post(CHAT, HELLO, {"Connection": "close"}).status_code for _ in range(20)} == {200}
        if log == "full":
            wait_for(lambda: re.search(r'"log_unwritable"} 2\d', proxy.http.get("/metrics").text))
        process.terminate()
        assert process.wait(30) == 0


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
