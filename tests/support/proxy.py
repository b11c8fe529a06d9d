"""Runs the real proxy: in a thread of the test's process, or as `prefold serve`."""

import json
import os
import re
import signal
import ssl
import subprocess
import sys
from contextlib import suppress

import httpx2

from prefold.admin.tokens import load_tokens
from prefold.config.policy_file import PolicyFile
from prefold.server.app import serving
from prefold.server.workers import listen
from tests.support.background import Background, wait_for

ADMIN_TOKEN = "test-admin-token-0123456789"
KEY = {"Authorization": "Bearer sk-test"}

_NO_TLS = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # loading the system's CAs for each client is slow


class ProxyClient:
    def __init__(self, url):
        self.url = url
        self.http = httpx2.Client(base_url=url, trust_env=False, timeout=60, verify=_NO_TLS)

    def post(self, path, body, headers=None):
        """`body` is bytes, or a value to send as JSON. Sends a client key unless `headers` has its own."""
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        return self.http.post(
            path, content=content, headers={"Content-Type": "application/json", **KEY, **(headers or {})}
        )

    def admin(self, method, path, **arguments):
        return self.http.request(method, path, headers={"Authorization": f"Bearer {ADMIN_TOKEN}"}, **arguments)


class ThreadProxy(ProxyClient):
    """Quick to start, and open to `monkeypatch` and `structlog.testing.capture_logs`."""

    def __init__(self, options):
        self.options = options
        policy_file, tokens = PolicyFile(options), load_tokens(options)
        listener = listen("127.0.0.1", options.port)
        super().__init__(f"http://127.0.0.1:{listener.getsockname()[1]}")
        self.background = Background()
        self.services = self.background.enter(serving(options, policy_file, tokens, listener))

    def flush(self):
        """Wait until every finished request is logged, counted and recorded."""
        self.http.get("/healthz")  # a handler hands its exchange to accounting just after its last write
        self.background.run(self.services.accountant.flush())

    def stop(self):
        self.http.close()
        self.background.close()


class ProcessProxy(ProxyClient):
    """Takes a second or so to start."""

    def __init__(self, flags, log_path, env=None, **popen):
        self._log_path = log_path
        environment = {**os.environ, "PREFOLD_ADMIN_TOKEN": ADMIN_TOKEN, **(env or {})}
        with log_path.open("wb") as log:
            command = [sys.executable, "-m", "prefold", "serve", *map(str, flags)]
            self.process = subprocess.Popen(
                command, env=environment, stdout=log, stderr=log, start_new_session=True, **popen
            )
        super().__init__(wait_for(self._announced, 60))
        self.http.get("/readyz").raise_for_status()

    @property
    def log(self):
        return self._log_path.read_text()

    def stop(self):
        """As `kill -9` would."""
        self.http.close()
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def _announced(self):
        assert self.process.poll() is None, self.log
        return (found := re.search(r"listening on (\S+)\n", self.log)) and found[1]
