"""Replicas share a Redis and nothing else."""

from tests.support import wire
from tests.support.redis import RedisServer

CHAT = "/v1/chat/completions"


def test_two_replicas_in_turn_and_a_restart_send_what_one_process_sends(start_proxy, start_process, upstream, tmp_path):
    run = [
        *wire.agent_run(20),
        wire.assistant("Done."),
        wire.user("Open src/file_3.py again."),
        *wire.agent_run(40)[41:],
    ]
    ends = [length for length in range(1, len(run) + 1) if run[length - 1]["role"] != "assistant"]
    bodies = [
        wire.request("chat", run[:end], system=f"Now: 09:{end:02}\nFix builds.", tools=["b", "a"]) for end in ends
    ]
    alone = start_proxy(budget=2500)
    for body in bodies:
        actions = alone.post(CHAT, body).headers["Prefold-Actions"]
    assert "fold" in actions

    with RedisServer(tmp_path) as redis:

        def replica(seed):
            return start_process("--budget", 2500, "--redis", redis.url, env={"PYTHONHASHSEED": seed})

        replicas = [replica("1"), replica("2")]
        for number, body in enumerate(bodies):
            if number == len(bodies) * 2 // 3:
                replicas[0].stop()
                replicas[0] = replica("3")
            replicas[number % 2].post(CHAT, body).raise_for_status()
    sent = [request.body for request in upstream.requests]
    assert sent[len(bodies) :] == sent[: len(bodies)]
