"""The back end for a fleet: Redis 7 or Valkey, standalone or Cluster."""

from prefold_cache_keys.redis.records import RedisRecords
from prefold_cache_keys.redis.server import FAILURES, Server
from prefold_cache_keys.redis.values import RedisValues
from prefold_cache_keys.redis.versions import RedisVersions

__all__ = ["FAILURES", "RedisRecords", "RedisValues", "RedisVersions", "Server"]
