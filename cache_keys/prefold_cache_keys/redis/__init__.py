"""The back end for a fleet: Redis 7 or Valkey, standalone or Cluster."""

from prefold_cache_keys.redis.records import RedisRecords
from prefold_cache_keys.redis.server import Server
from prefold_cache_keys.redis.values import RedisValues
from prefold_cache_keys.redis.versions import RedisVersions

__all__ = ["RedisRecords", "RedisValues", "RedisVersions", "Server"]
