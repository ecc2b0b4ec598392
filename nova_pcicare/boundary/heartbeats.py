"""Says which services nova counts as down, by either of its servicegroup drivers."""

from __future__ import annotations

from collections.abc import Sequence
import datetime
import logging
from typing import Any

from oslo_utils import timeutils

from nova_pcicare import text

LOG = logging.getLogger(__name__)

#: What ``are_down`` reads of a row of nova's services.
COLUMNS = "host topic forced_down last_seen_up created_at"


def are_down(conf: Any, services: Sequence[Any]) -> list[bool]:
    beating = _in_cache if conf.servicegroup_driver == "mc" else _in_database
    alive = beating(conf, services) if services else []
    return [bool(row.forced_down) or not up for row, up in zip(services, alive)]


def _in_database(conf: Any, services: Sequence[Any]) -> list[bool]:
    oldest = timeutils.utcnow() - datetime.timedelta(seconds=conf.service_down_time)
    return [(row.last_seen_up or row.created_at) >= oldest for row in services]


def _in_cache(conf: Any, services: Sequence[Any]) -> list[bool]:
    # A slow import, which few clouds need.
    from oslo_cache import core as cache

    cache.configure(conf)
    keys = [f"{row.topic}:{row.host}" for row in services]
    try:
        region = cache.configure_cache_region(conf, cache.create_region())
        found = region.get_multi(keys, expiration_time=conf.service_down_time)
    except Exception as error:
        LOG.warning(
            "Every host counts as up, because [cache] cannot be read: %s",
            text.one_line(error),
        )
        return [True] * len(keys)
    return [each is not cache.NO_VALUE for each in found]
