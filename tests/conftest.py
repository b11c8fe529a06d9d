import gc
import itertools

import pytest
import yaml
from hypothesis import settings

from prefold.config.options import Options
from tests.support.proxy import ADMIN_TOKEN, ProcessProxy, ThreadProxy
from tests.support.upstream import RecordingUpstream

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_collection_finish():
    """Collects garbage as a worker does. Otherwise every full collection walks all the modules and tests again."""
    gc.freeze()
    gc.set_threshold(10_000)


@pytest.fixture
def upstream():
    server = RecordingUpstream()
    yield server
    server.close()


@pytest.fixture
def policy_path(tmp_path):
    """Writes a policy, given as YAML text or as a dict to which the version is added."""
    numbers = itertools.count()

    def write(policy):
        path = tmp_path / f"policy-{next(numbers)}.yaml"
        path.write_text(policy if isinstance(policy, str) else yaml.safe_dump({"version": 1, **policy}), "utf-8")
        return path

    return write


@pytest.fixture
def start_proxy(upstream, tmp_path, policy_path):
    """`start_proxy(policy=..., budget=...)`: any field of `Options`. `defaults=` is a policy of just those."""
    started = []

    def start(policy=None, defaults=None, **options):
        policy = {"defaults": defaults} if defaults else policy
        path = policy_path(policy) if isinstance(policy, str | dict) else policy
        usual = {
            "data_dir": tmp_path / "data",
            "port": 0,
            "upstream": upstream.url,
            "admin_token": ADMIN_TOKEN,
            "grace": 0,
        }
        started.append(ThreadProxy(Options(**usual | options, policy=path)))
        return started[-1]

    yield start
    for proxy in started:
        proxy.stop()


@pytest.fixture
def proxy(start_proxy):
    return start_proxy()


@pytest.fixture
def start_process(upstream, tmp_path):
    """`start_process("--budget", 1000, env={...})`: `prefold serve` in front of the upstream; a later flag wins."""
    started = []

    def start(*flags, **popen):
        usual = ["--port", 0, "--upstream", upstream.url, "--data-dir", tmp_path / "data"]
        started.append(ProcessProxy([*usual, *flags], tmp_path / f"proxy-{len(started)}.log", **popen))
        return started[-1]

    yield start
    for proxy in started:
        proxy.stop()
