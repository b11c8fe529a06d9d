"""The connection to one Redis deployment. Every call is one pipeline, and so one round trip."""

import asyncio
import logging
import re
from collections.abc import Coroutine, Mapping, Sequence
from contextlib import suppress
from typing import Any, Self, TypeVar
from urllib.parse import urlsplit

import structlog
from redis.asyncio import Redis, RedisCluster
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff
from redis.exceptions import ConnectionError, ReadOnlyError, RedisError, ResponseError

from prefold_cache_keys.protocols import StoreUnavailable

T = TypeVar("T")
Command = tuple[str | bytes | float, ...]

REPLICA_WAIT_MS = 1000

_PREFIX = re.compile(r"[\w.:/-]{1,64}", re.ASCII)
_CLIENT_OPTIONS: dict[str, Any] = {
    "protocol": 2,
    "driver_info": None,  # saves a round trip on each new connection
    "max_connections": 1024,  # the breakers keep far below it
    "socket_timeout": 1.5,
    "socket_connect_timeout": 1.5,
    "retry": Retry(NoBackoff(), 1, (ConnectionError,)),  # for a connection that was closed while idle
}

log = structlog.get_logger()


class Server:
    def __init__(self, url: str, prefix: str) -> None:
        if not _PREFIX.fullmatch(prefix):
            raise ValueError(f"The Redis prefix {prefix!r} must be 1 to 64 letters, digits and . _ : / -")
        self.prefix = prefix
        self._url = url.strip()
        self._standalone = _standalone_client(self._url)
        self._cluster: RedisCluster | None = None
        self._greeted = False
        self._told_of_wait = False
        self._running: set[asyncio.Task[Any]] = set()
        logging.getLogger("redis").setLevel(logging.CRITICAL)  # it logs every failed try; the breakers log each outage

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        for task in self._running:
            task.cancel()
        await asyncio.gather(*self._running, return_exceptions=True)
        with suppress(RedisError):
            await self._standalone.aclose()
            if self._cluster:
                await self._cluster.aclose()

    async def run(self, commands: Sequence[Command]) -> list[Any]:
        return await self._to_the_end(self._run(commands))

    async def run_replicated(self, command: Command, key: str) -> Any:
        """Returns once a replica has the write, if `key`'s server has replicas, so that a failover keeps it."""
        return await self._to_the_end(self._run_replicated(command, key))

    async def _to_the_end(self, call: Coroutine[None, None, T]) -> T:
        """A call outlives a caller who gives up. Its answer is then read and dropped, so that it cannot reach the
        connection's next user; or it times out, which is how the Cluster client learns to look for a new primary.
        """
        task = asyncio.create_task(call)
        self._running.add(task)
        task.add_done_callback(self._forget)
        await asyncio.wait([task])
        return task.result()

    def _forget(self, task: asyncio.Task[Any]) -> None:
        self._running.discard(task)
        if not task.cancelled():
            task.exception()  # or asyncio would log the failure of each abandoned call

    async def _run(self, commands: Sequence[Command], **target: object) -> list[Any]:
        replies = await self._replies_or_errors(commands, **target)
        for reply in replies:
            if isinstance(reply, Exception):
                raise reply
        return replies

    async def _replies_or_errors(self, commands: Sequence[Command], **target: object) -> list[Any]:
        await self._greet()
        pipeline: Any = self._cluster.pipeline() if self._cluster else self._standalone.pipeline(transaction=False)
        for command in commands:
            pipeline.execute_command(*command, **target)
        replies: list[Any] = await pipeline.execute(raise_on_error=False)  # its own errors quote the stored text
        if any(isinstance(reply, ReadOnlyError) for reply in replies):
            # A failover demoted this server, and the name now leads to another.
            await self._standalone.connection_pool.disconnect(inuse_connections=False)
        return replies

    async def _run_replicated(self, command: Command, key: str) -> Any:
        await self._greet()
        target = {}
        if self._cluster:
            await self._run([("EXISTS", key)])  # follows a slot that has moved
            target = {"target_nodes": self._cluster.get_node_from_key(key)}
        replicas = 0
        with suppress(ResponseError):  # INFO may be forbidden
            replicas = (await self._run([("INFO", "replication")], **target))[0].get("connected_slaves", 0)
        if not replicas:
            return (await self._run([command], **target))[0]
        reply, confirmed = await self._replies_or_errors([command, ("WAIT", 1, REPLICA_WAIT_MS)], **target)
        if isinstance(reply, Exception):
            raise reply
        if _is_forbidden(confirmed):
            if not self._told_of_wait:
                log.warning("redis_settings_unsafe", problem="WAIT is not allowed: a failover can lose a revocation")
            self._told_of_wait = True
        elif isinstance(confirmed, Exception) or not confirmed:
            raise StoreUnavailable("no Redis replica confirmed the write, so a failover could lose it")
        return reply

    async def _greet(self) -> None:
        """INFO tells whether this is a Cluster and how it keeps data. Managed servers allow it, unlike CONFIG."""
        if self._greeted:
            return
        info: Mapping[str, Any] = {}
        with suppress(ResponseError):
            info = await self._standalone.info()
        if self._greeted:  # by another call, meanwhile
            return
        if info.get("cluster_enabled"):
            self._cluster = RedisCluster.from_url(self._url, require_full_coverage=False, **_CLIENT_OPTIONS)
        self._greeted = True
        for problem in _unsafe_settings(info):
            log.warning("redis_settings_unsafe", problem=problem)


def _standalone_client(url: str) -> Redis:
    try:
        client: Redis = Redis.from_url(url, **_CLIENT_OPTIONS)
        client.connection_pool.make_connection()  # type: ignore[no-untyped-call]  # checks the URL's options
        parts = urlsplit(url)
        if parts.scheme == "unix" or (parts.hostname and re.fullmatch(r"/?\d*/?", parts.path) and not parts.fragment):
            return client
    except (ValueError, TypeError, RedisError):
        pass  # the library's message may quote part of a password
    raise ValueError(
        "The Redis URL is malformed, or has an unknown option. Write redis://[user:password@]host[:port][/db], "
        "rediss:// for TLS, or unix:///path, and percent-encode the password."
    )


def _is_forbidden(reply: object) -> bool:
    """True if the server forbids the command, by an ACL or otherwise. A wait that a failover cut short is not that."""
    return isinstance(reply, ResponseError) and not str(reply).startswith("UNBLOCKED") and "replica" not in str(reply)


def _unsafe_settings(info: Mapping[str, Any]) -> list[str]:
    if not info:
        return ["INFO is not allowed, so persistence and eviction were not checked"]
    eviction = info.get("maxmemory_policy", "")
    checks = [
        (info.get("aof_enabled") == 0, "appendonly is off: a restart of Redis loses recent revocations"),
        (eviction.startswith("allkeys"), f"maxmemory-policy {eviction} can evict revocations: use noeviction"),
        (int(str(info.get("redis_version", 7)).partition(".")[0]) < 7, "prefold needs Redis 7 or later, or Valkey"),
    ]
    return [problem for unsafe, problem in checks if unsafe]


def script(source: str, keys: Sequence[str], *arguments: str | bytes | float) -> Command:
    """`keys` are all that the script touches, since some servers refuse any other. They must share a Cluster slot."""
    return "EVAL", source, len(keys), *keys, *arguments


def milliseconds(seconds: float) -> int:
    return max(1, round(seconds * 1000))
