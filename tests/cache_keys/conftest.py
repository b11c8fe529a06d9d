import pytest

from prefold_cache_keys import breaker, stores
from tests.support.redis import RedisServer


@pytest.fixture
def server(tmp_path):
    with RedisServer(tmp_path / "redis") as running:
        yield running


@pytest.fixture
def quick_recovery(monkeypatch):
    monkeypatch.setattr(stores, "PROBE_SECONDS", 0.02)
    monkeypatch.setattr(breaker, "SKIP_SECONDS", 0.1)
