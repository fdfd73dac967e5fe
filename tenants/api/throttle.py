"""The rate limit of each token. Its counters are in the cache, so web processes that have Redis share them."""

import hashlib
import logging
from typing import TYPE_CHECKING

from django.conf import settings
from django.core.cache import cache
from django.utils import timezone
from redis import RedisError
from rest_framework.request import Request
from rest_framework.throttling import BaseThrottle

from tenants.errors import TooManyRequests

if TYPE_CHECKING:
    from rest_framework.views import APIView  # importing it at run time would be circular, through DRF's settings

logger = logging.getLogger(__name__)


class TokenThrottle(BaseThrottle):
    """Counts a token's requests in one atomic counter a minute. DRF's own throttles rewrite a list, and lose races."""

    def allow_request(self, request: Request, view: "APIView") -> bool:
        if request.auth is None or not (limit := self.limit(request)):
            return True
        minute, second = divmod(int(timezone.now().timestamp()), 60)
        secret = request.headers["Authorization"].split()[-1]
        key = f"requests:{hashlib.sha256(secret.encode()).hexdigest()}:{minute}"
        try:
            count = 1 if cache.add(key, 1, timeout=120) else cache.incr(key)
        except (RedisError, ValueError):  # ValueError: the key was evicted between the two calls
            logger.warning("The cache does not answer, so this request is not counted.")
            return True
        if count > limit:
            raise TooManyRequests(f"This token is past its limit of {limit:,} requests a minute.", 60 - second)
        return True

    def limit(self, request: Request) -> int:
        return int(settings.FAIRWAY_REQUESTS_A_MINUTE)
