"""Survives conflicts on a pool's generation, which all of its hosts share."""

from collections.abc import Callable, Iterator, Mapping
import random
import time
from typing import Any

from nova_pcicare.pools.consumers import DISK_GB

#: With the pauses between them, these take about 25 s.
ATTEMPTS = 30
_FIRST_PAUSE = 0.05
_LONGEST_PAUSE = 2.0
_ALLOCATION_PATHS = ("/allocations", "/reshaper")


def attempts(count: int = ATTEMPTS) -> Iterator[bool]:
    """Yield whether this is the last attempt. Random pauses part the rivals."""
    for attempt in range(1, count + 1):
        yield attempt == count
        time.sleep(random.uniform(0, min(_FIRST_PAUSE * 2**attempt, _LONGEST_PAUSE)))


def send(request: Callable[..., Any], url: str, *args: Any, **kwargs: Any) -> Any:
    """Wrap a PUT, POST or DELETE of nova's report client.

    Placement cannot retry a write to a host and a pool, and nova does not retry
    the one that ends a move, but puts the server into ERROR. The request still
    carries its consumers' generations, so sending it again overwrites nothing.
    """
    if not url.startswith(_ALLOCATION_PATHS):
        return request(url, *args, **kwargs)
    for last in attempts():
        response = request(url, *map(_pools_last, args), **kwargs)
        if hasattr(response, "pcicare_gave_up") or not lost_a_race(response):
            break
        if last:
            # Nova-compute may have the controller hooks around this as well.
            response.pcicare_gave_up = True
            break
    return response


def lost_a_race(response: Any) -> bool:
    """Whether the write was rolled back only because another overlapped it."""
    if response.status_code == 500:
        return "deadlock" in response.text.lower()
    # A generation that was out of date from the start has the same error code.
    return bool(response.status_code == 409 and "concurrently updated" in response.text)


def _pools_last(body: Any) -> Any:
    """After a conflict on the first provider, placement retries on stale usage."""
    if not isinstance(body, Mapping):
        return body
    ordered = sorted(body.items(), key=lambda item: _is_pool_allocation(item[1]))
    return {key: _pools_last(value) for key, value in ordered}


def _is_pool_allocation(part: Any) -> bool:
    return isinstance(part, Mapping) and set(part.get("resources", ())) == {DISK_GB}
