"""Puts right the disk allocation of a server that is at rest."""

from collections.abc import Iterable, Iterator, Mapping
import dataclasses
import math
import re
from typing import Any

from nova import exception, objects
from nova.compute import utils as compute_utils
from nova.scheduler import utils as scheduler_utils
from oslo_log import log as logging

from nova_pcicare.boundary.placement import Conflict, Refused
from nova_pcicare.pools.consumers import Consumer
from nova_pcicare.pools.placement import Placement

LOG = logging.getLogger(__name__)

DISK_OVERRIDE = re.compile(r"resources[\w-]*:DISK_GB")
_IN_PASSING = {"building", "resized", "shelved_offloaded", "deleted"}
#: The statuses of a migration that has ended.
OVER = {"confirmed", "reverted", "completed", "done", "error", "failed", "cancelled"}


def disk_gb(flavor: Any, from_volume: bool) -> int:
    """What the scheduler asks for."""
    specs = flavor.extra_specs
    if overrides := [specs[key] for key in specs if DISK_OVERRIDE.fullmatch(key)]:
        return sum(int(size) for size in overrides if size.strip().isdecimal())
    root = 0 if from_volume else flavor.root_gb
    return int(root + (flavor.ephemeral_gb or 0) + math.ceil((flavor.swap or 0) / 1024))


def size_of(context: Any, server: Any, known_from_volume: Mapping[str, bool]) -> int:
    from_volume = known_from_volume.get(server.uuid)
    if from_volume is None:
        from_volume = compute_utils.is_volume_backed_instance(context, server)
    return disk_gb(server.flavor, from_volume)


@dataclasses.dataclass
class Healer:
    placement: Placement
    context: Any
    node: Any
    #: The provider where this host's disks belong.
    home: str
    #: The resource tracker's record of which servers boot from a volume.
    from_volume: Mapping[str, bool]

    def heal(
        self, servers: Iterable[Any], consumers: Mapping[str, Consumer]
    ) -> Iterator[str]:
        """Yield what cannot be put right. A sound server costs no request."""
        for server in filter(self._rests_here, servers):
            seen = consumers.get(server.uuid) or Consumer(server.uuid, {})
            if self._mended(server, seen) == seen:
                continue
            try:
                self._heal(server.uuid)
            except (Conflict, exception.InstanceNotFound):
                LOG.debug("Server %s changed while it was being healed.", server.uuid)
            except Refused:
                yield (
                    f"The disk of server {server.uuid} is not counted where it is: "
                    f"provider {self.home} has no room for {self._size(server)} GB. "
                    "Raise its size or allocation ratio, or free some space."
                )

    def _heal(self, uuid: str) -> None:
        # In this order: a move shows in the database before it changes the
        # allocation, and a change after this reading fails the write.
        consumer = self.placement.consumer(uuid)
        migrations = objects.MigrationList.get_by_filters(
            self.context, {"instance_uuid": uuid}
        )
        server = objects.Instance.get_by_uuid(self.context, uuid, ["flavor"])
        latest = max(migrations, key=lambda migration: migration.id, default=None)
        if not self._rests_here(server) or (latest and latest.status not in OVER):
            return
        mended = self._mended(server, consumer)
        if mended != consumer:
            self.placement.write(mended)
            LOG.warning(
                "Corrected the disk allocation of server %s from %s to %s.",
                uuid,
                consumer.disks,
                mended.disks,
            )

    def _mended(self, server: Any, consumer: Consumer) -> Consumer:
        own = self.node.uuid
        if not consumer.held and self.home != own and server.vm_state != "error":
            # Without the controller hooks, heal_allocations asks the host for the disk.
            resources = scheduler_utils.resources_from_flavor(server, server.flavor)
            consumer = Consumer(
                server.uuid, {own: dict(resources)}, server.project_id, server.user_id
            )
        if own not in consumer.held:
            return consumer
        return consumer.with_only_disk_on(self.home, self._size(server))

    def _rests_here(self, server: Any) -> bool:
        return (
            (server.host, server.node)
            == (self.node.host, self.node.hypervisor_hostname)
            and not server.task_state
            and server.vm_state not in _IN_PASSING
        )

    def _size(self, server: Any) -> int:
        return size_of(self.context, server, self.from_volume)
