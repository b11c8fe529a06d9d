"""Real Redis servers on loopback: alone, with TLS, replicated, or as a Cluster."""

import asyncio
import signal
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry


def unused_ports(count=1):
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in sockets]


def wait_until(condition, seconds=30):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(redis.RedisError):
            if condition():
                return
        time.sleep(0.01)
    raise TimeoutError(f"still false after {seconds} s")


async def eventually(attempt, *errors, seconds=30):
    """Repeats the coroutine function until it gives something true, and returns that."""
    async with asyncio.timeout(seconds):
        while True:
            with suppress(*errors):
                if result := await attempt():
                    return result
            await asyncio.sleep(0.02)


class RedisServer:
    """Keywords are settings, with `_` for `-`. By default it keeps data as the docs ask, short of syncing the disk."""

    def __init__(self, folder: Path, **settings):
        folder.mkdir(parents=True, exist_ok=True)
        self.port, bus_port = unused_ports(2)
        self.url = f"redis://127.0.0.1:{self.port}"
        self.settings = {
            "bind": "127.0.0.1",
            "port": self.port,
            "cluster_port": bus_port,
            "dir": folder,
            "logfile": "log",
            "save": "",
            "appendonly": "yes",
            "appendfsync": "no",
            "repl_diskless_sync_delay": 0,
            "hz": 100,
            **settings,
        }
        password = settings.get("requirepass")
        self.client = redis.Redis("127.0.0.1", self.port, password=password, protocol=2, retry=Retry(NoBackoff(), 0))

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()
        self.client.close()

    def start(self):
        flags = [word for name, value in self.settings.items() for word in (f"--{name.replace('_', '-')}", str(value))]
        self.process = subprocess.Popen(["redis-server", *flags])
        wait_until(self.client.ping)

    def kill(self):
        self.process.kill()
        self.process.wait()

    @contextmanager
    def frozen(self):
        """The kernel still accepts connections, and nothing answers them."""
        self.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    def follow(self, primary):
        self.client.execute_command("REPLICAOF", "127.0.0.1", primary.port)
        self.wait_until_in_step(primary)

    def wait_until_in_step(self, primary):
        wait_until(lambda: self.client.info("replication").get("master_link_status") == "up")
        wait_until(lambda: primary.client.execute_command("WAIT", 1, 20))

    def cluster(self, *words):
        return self.client.execute_command("CLUSTER", *words)


@contextmanager
def redis_cluster(folder: Path, shards=3, spares=0):
    """The nodes: `shards` primaries that share the slots in order, then `spares` that hold none."""
    with ExitStack() as stack:
        nodes = [
            stack.enter_context(RedisServer(folder / str(number), cluster_enabled="yes", cluster_node_timeout=5000))
            for number in range(shards + spares)
        ]
        for number, node in enumerate(nodes):
            node.cluster("SET-CONFIG-EPOCH", number + 1)
            if number < shards:
                node.cluster("ADDSLOTSRANGE", 16384 * number // shards, 16384 * (number + 1) // shards - 1)
        for number, node in enumerate(nodes):
            for other in nodes[:number]:
                node.cluster("MEET", "127.0.0.1", other.port, other.settings["cluster_port"])
        for node in nodes:
            wait_until(lambda node=node: b"cluster_state:ok" in node.cluster("INFO"))
        yield nodes


class Relay:
    """One address in front of a server that can change, as a managed Redis has. It counts the round trips."""

    def __init__(self, server):
        self.server = server
        self.sent = []
        self.answering = asyncio.Event()
        self.answering.set()
        self._tasks = []

    async def __aenter__(self):
        self._listener = await asyncio.start_server(self._accept, "127.0.0.1", 0)
        self.url = f"redis://127.0.0.1:{self._listener.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *_):
        self._listener.close()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _accept(self, client_reader, client_writer):
        try:
            reader, writer = await asyncio.open_connection("127.0.0.1", self.server.port)
        except OSError:
            client_writer.close()
            return
        self._tasks.append(asyncio.create_task(self._copy(client_reader, writer, outward=True)))
        self._tasks.append(asyncio.create_task(self._copy(reader, client_writer, outward=False)))

    async def _copy(self, reader, writer, outward):
        try:
            while data := await reader.read(2**20):
                if outward:
                    self.sent.append(data)
                else:
                    await self.answering.wait()
                writer.write(data)
        except OSError:
            pass
        finally:
            writer.close()
