"""Runs another program's server on loopback for the length of a test."""

import socket
import subprocess
from contextlib import contextmanager

from tests.support.background import wait_for


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


@contextmanager
def serving(command, port, **options):
    def listening():
        assert process.poll() is None, f"{command[0]} stopped"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen(command, **options) as process:
        try:
            wait_for(listening, 300)
            yield f"http://127.0.0.1:{port}"
        finally:
            process.terminate()
