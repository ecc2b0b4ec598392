"""The builds that are under way on this service's nodes.

The resource tracker cannot tell: each node's update clears its one set of
tracked instances, after which it miscounts deletes and aborted claims.
"""

from __future__ import annotations

from collections.abc import Iterator
import contextlib
import dataclasses
from typing import Any


@dataclasses.dataclass
class Landing:
    node: str
    request_spec: Any
    filter_properties: dict[str, Any]
    #: Whether the node has been marked with the instance in Ironic.
    marked: bool = False
    #: Whether Ironic has accepted the deploy.
    deploying: bool = False
    #: Why the node turned out to be unfit, if it did.
    lost: str | None = None


class Landings:
    def __init__(self) -> None:
        # Nova runs one attempt at a time for each instance.
        self._by_instance: dict[str, Landing] = {}

    @contextlib.contextmanager
    def during(self, instance: str, landing: Landing) -> Iterator[None]:
        self._by_instance[instance] = landing
        try:
            yield
        finally:
            del self._by_instance[instance]

    def of(self, instance: str) -> Landing | None:
        return self._by_instance.get(instance)

    def on(self, node: str) -> list[Landing]:
        return [each for each in self._by_instance.copy().values() if each.node == node]
