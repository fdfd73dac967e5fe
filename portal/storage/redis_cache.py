"""Django's Redis cache builds a new client for every command, which takes longer than the command."""

from functools import cached_property
from typing import Any

from django.core.cache.backends import redis


class _OneClient(redis.RedisCacheClient):
    """There is only one server to choose from."""

    @cached_property
    def _kept(self) -> Any:
        return super().get_client(write=True)

    def get_client(self, key: Any = None, *, write: bool = False) -> Any:
        return self._kept


class RedisCache(redis.RedisCache):
    def __init__(self, server: str, params: dict[str, Any]) -> None:
        super().__init__(server, params)
        self._class = _OneClient
