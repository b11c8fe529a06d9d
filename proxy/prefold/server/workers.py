"""The proxy as an operating-system process: its socket, its signals, and its supervised workers."""

import asyncio
import gc
import multiprocessing
import os
import signal
import socket
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from typing import Any

import structlog

from prefold.accounting.output.metrics import worker_exited
from prefold.admin.tokens import Tokens, load_tokens
from prefold.config.options import Options
from prefold.config.policy_file import PolicyFile
from prefold.errors import StartupError, describe
from prefold.logs import drain_logs
from prefold.server.app import BACKLOG, serving
from prefold.upstream.connections import tls_context
from prefold_policies.prompt.tokens import encoding

if sys.platform == "win32":
    from asyncio import new_event_loop
else:
    from uvloop import new_event_loop

STALLED_CLIENT_SECONDS = 300
RESTART_SECONDS = 1.0

log = structlog.get_logger()


def listen(host: str, port: int) -> socket.socket:
    try:
        family = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0][0]
        listener = socket.create_server((host, port), family=family, backlog=BACKLOG)
    except OSError as error:
        reason = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such host"
        raise StartupError(f"cannot listen on {host}:{port}: {reason}") from None
    if sys.platform == "linux":  # connections inherit it: the kernel drops a client that has stopped reading
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, STALLED_CLIENT_SECONDS * 1000)
    return listener


def run(options: Options, announce: Callable[[socket.socket], None]) -> None:
    """Serve until SIGTERM or SIGINT. What workers can share is loaded before they are forked."""
    policy_file, tokens = PolicyFile(options), load_tokens(options)
    with ThreadPoolExecutor(1) as thread:  # OpenSSL reads certificates without holding the interpreter's lock
        certificates = thread.submit(tls_context)
        encoding("o200k_base")
        certificates.result()
    _tune()
    with listen(options.host, options.port) as listener:
        announce(listener)
        if options.workers == 1:
            _work(options, policy_file, tokens, listener)
        else:
            _Supervisor(options.workers, lambda: _work(options, policy_file, tokens, listener), policy_file).run()


def _tune() -> None:
    gc.freeze()  # what start-up made lives for good, and need not be scanned again
    gc.set_threshold(10_000)
    gc.enable()
    sys.setswitchinterval(0.001)  # how long the event loop may wait, each time, for a thread that is folding
    if sys.platform == "linux":
        import resource

        most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))  # each open stream takes two descriptors


def _work(options: Options, policy_file: PolicyFile, tokens: Tokens, listener: socket.socket) -> None:
    async def serve() -> None:
        loop, stop = asyncio.get_running_loop(), asyncio.Event()
        if sys.platform != "win32":
            loop.add_signal_handler(signal.SIGTERM, stop.set)
            loop.add_signal_handler(signal.SIGINT, stop.set)
            loop.add_signal_handler(signal.SIGHUP, loop.run_in_executor, None, policy_file.reload)
        if supervisor := multiprocessing.parent_process():  # do not outlive it
            loop.add_reader(supervisor.sentinel, stop.set)
        async with serving(options, policy_file, tokens, listener):
            await stop.wait()
            if supervisor:
                loop.remove_reader(supervisor.sentinel)

    with asyncio.Runner(loop_factory=new_event_loop) as runner:
        runner.run(serve())


class _Supervisor:
    """Replaces workers that die.

    Workers tell it of each good policy that they load, since the file may hold a bad one by then.
    """

    def __init__(self, count: int, work: Callable[[], None], policy_file: PolicyFile) -> None:
        self._count, self._work, self._policy_file = count, work, policy_file
        self._workers: dict[Any, BaseProcess] = {}  # by the pipe from each, which ends when the worker does
        self._stopping = False

    def run(self) -> None:
        for _ in range(self._count):
            self._start()
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
            signal.signal(number, self._pass_on)
        restart_at = 0.0
        while self._workers or not self._stopping:
            is_short = len(self._workers) < self._count and not self._stopping
            seconds = max(0, restart_at - time.monotonic()) if is_short else RESTART_SECONDS
            pipes: list[Any] = wait(list(self._workers), seconds)
            for pipe in pipes:
                try:
                    self._policy_file.adopt(pipe.recv())
                except (EOFError, OSError):
                    self._bury(pipe)
                    restart_at = restart_at if is_short else time.monotonic() + RESTART_SECONDS
            if is_short and not pipes and not self._stopping:  # so it has all the news
                self._start()

    def _start(self) -> None:
        pipe, to_supervisor = multiprocessing.Pipe(duplex=False)
        with to_supervisor:
            worker = multiprocessing.get_context("fork").Process(target=self._be_worker, args=(pipe, to_supervisor))
            worker.start()
        self._workers[pipe] = worker

    def _be_worker(self, pipe: Connection, to_supervisor: Connection) -> None:
        for inherited in pipe, *self._workers:  # or, with the supervisor gone, a full pipe would block for ever
            inherited.close()
        self._policy_file.on_reload = to_supervisor.send
        try:
            self._work()
        except Exception as error:  # a traceback would come too late to be written
            log.error("worker_failed", error=str(error) if isinstance(error, StartupError) else describe(error))
            sys.exit(1)
        finally:
            drain_logs()

    def _bury(self, pipe: Connection) -> None:
        worker = self._workers.pop(pipe)
        pipe.close()
        worker.join()
        worker_exited(worker.pid or 0)
        if not self._stopping:
            log.error("worker_exited", pid=worker.pid, status=worker.exitcode)

    def _pass_on(self, number: int, _: object) -> None:
        if multiprocessing.parent_process():  # a new worker that has yet to set its own handlers
            return
        self._stopping |= number != signal.SIGHUP
        for worker in self._workers.values():
            if worker.pid and worker.is_alive():
                os.kill(worker.pid, number)
