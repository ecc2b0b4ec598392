"""Hooks on nova's claims: turn a refusal into nova's error, and undo a failure."""

from collections.abc import Iterator
import contextlib
import dataclasses
from typing import Any

from nova import exception
from oslo_log import log as logging

from nova_pcicare.boundary import patching
from nova_pcicare.boundary.contract import CLIENT, PCI_TRACKER, TRACKER, Call, hook
from nova_pcicare.devices.hooks import own_devices
from nova_pcicare.devices.hooks.allocated_devices import from_flavor, provider_of
from nova_pcicare.devices.hooks.in_place import InPlace
from nova_pcicare.devices.hooks.pci_tracker import ClaimUnderWay, PciTrackerHooks
from nova_pcicare.devices.host import Refused, Unreachable
from nova_pcicare.devices.nova_host.adapter import NovaHost
from nova_pcicare.devices.service import DeviceService

LOG = logging.getLogger(__name__)

USES = (
    "nova.objects.instance:Instance._context",
    f"{CLIENT}.get_allocations_for_consumer(context, consumer)",
    f"{PCI_TRACKER}.allocations",
    f"{PCI_TRACKER}.save(context)",
    f"{TRACKER}.abort_instance_claim(context, instance, nodename)",
    f"{TRACKER}.tracked_instances",
)


@dataclasses.dataclass
class ClaimHooks:
    host: NovaHost
    service: DeviceService
    pci: PciTrackerHooks

    @hook(f"{TRACKER}._setup_pci_tracker(...)")
    def _hook_pci_tracker(self, call: Call) -> None:
        existed = self.host.pci_tracker is not None
        try:
            call()
        finally:
            # Nova keeps the tracker even if the rest of its set-up fails.
            if (pci_tracker := self.host.pci_tracker) is not None and not existed:
                patching.on_objects(self.pci, pci_tracker, pci_tracker.stats)

    @hook(f"{TRACKER}.instance_claim(context, instance, nodename, allocations, ...)")
    def _build(self, call: Call) -> Any:
        tracker = call.owner
        if self.service.enforcing:
            self._forget_earlier_stay(call.instance)
        # Only an unshelved server has a past.
        past = None if call.instance.launched_at else 0
        claim = ClaimUnderWay(
            call.instance.uuid, call.instance.project_id, call.allocations, past, True
        )
        try:
            with self._claiming(claim, exception.ComputeResourcesUnavailable):
                return call()
        except Exception:
            # Nova aborts only a claim that it got to the end of (LP 1860555).
            if claim.taken and self.service.enforcing:
                if call.instance.uuid in tracker.tracked_instances:
                    with _logged_only():
                        tracker.abort_instance_claim(
                            call.context, call.instance, call.nodename
                        )
                self._give_back(call.instance, claim.taken)
            raise

    @hook(
        f"{TRACKER}.resize_claim(context, instance, flavor, nodename, migration, "
        "allocations, ...)"
    )
    def _resize(self, call: Call) -> Any:
        try:
            with self._moving(call.instance, call.allocations, call.migration) as claim:
                if call.instance.node != call.nodename:
                    return call()
                kept = own_devices.kept(self.host, self.service, call.instance)
                # If they do not fit, the move is refused before the guest is stopped.
                if kept and (in_place := InPlace(self.host, kept)).fits(call.flavor):
                    claim.in_place = in_place
                    claim.allocations = in_place.without_spares(
                        call.instance.uuid, call.flavor, claim.allocations
                    )
                return call()
        except exception.ComputeResourcesUnavailable as error:
            if not isinstance(error.__cause__, (Refused, Unreachable)):
                raise
            # Without an alternate, nova would put a healthy server into ERROR.
            raise exception.InstanceFaultRollback(inner_exception=error) from error

    @hook(
        f"{TRACKER}.rebuild_claim(context, instance, nodename, allocations, limits, "
        "image_meta, migration)"
    )
    def _evacuate(self, call: Call) -> Any:
        with self._moving(call.instance, call.allocations, call.migration):
            return call()

    @hook(
        f"{TRACKER}.live_migration_claim(context, instance, nodename, migration, "
        "limits, allocs)"
    )
    def _live_migrate_with_numa(self, call: Call) -> Any:
        with self._moving(call.instance, call.allocs, call.migration):
            return call()

    @hook(f"{TRACKER}.claim_pci_devices(context, pci_requests, ...)")
    def _live_migrate_or_attach(self, call: Call) -> Any:
        if not any(map(from_flavor, call.pci_requests.requests)):
            return call()
        server, client = call.pci_requests.instance_uuid, call.owner.reportclient
        allocations = client.get_allocations_for_consumer(call.context, server)
        claim = ClaimUnderWay(server, None, allocations or {})
        # This error makes the conductor try its next host.
        with self._claiming(claim, exception.MigrationPreCheckError):
            return call()

    @contextlib.contextmanager
    def _moving(
        self, instance: Any, allocations: Any, migration: Any
    ) -> Iterator[ClaimUnderWay]:
        latest = migration.id if migration else None
        claim = ClaimUnderWay(
            instance.uuid, instance.project_id, allocations or {}, latest
        )
        try:
            with self._claiming(claim, exception.ComputeResourcesUnavailable):
                yield claim
        except Exception:
            if claim.taken and self.service.enforcing:
                self._give_back(instance, claim.taken)
            raise

    @contextlib.contextmanager
    def _claiming(self, claim: ClaimUnderWay, refusal: Any) -> Iterator[None]:
        self.pci.claim = claim
        try:
            yield
        except (Refused, Unreachable) as error:
            reason = (
                str(error) if isinstance(error, Refused) else f"waiting for {error}"
            )
            LOG.warning(
                "Refused PCI devices to server %s: %s. Nova may try another host.",
                claim.server_uuid,
                reason,
            )
            # Placement offered what it should not have, so have that put right.
            for pci_device in self.host.pci_devices().values():
                if provider_of(pci_device) in (claim.allocations or ()):
                    self.service.reread_provider(pci_device.address)
            raise refusal(reason=reason) from error
        finally:
            self.pci.claim = None
            for pci_device in () if claim.is_build else claim.taken:
                self.service.wake(pci_device.address)

    def _forget_earlier_stay(self, instance: Any) -> None:
        """Nova forgets to free a server that is shelved soon after a move."""
        pci_tracker = self.host.pci_tracker
        stale = pci_tracker.allocations.get(instance.uuid, ()) if pci_tracker else ()
        if in_placement := list(filter(provider_of, stale)):
            self._give_back(instance, in_placement)

    def _give_back(self, instance: Any, pci_devices: list[Any]) -> None:
        with self.host.locked():
            for pci_device in pci_devices:
                self.host.pci_tracker.free_device(pci_device, instance)
            with _logged_only():
                self.host.pci_tracker.save(instance._context.elevated())
        # This object goes on to the next host, which would use what it lists.
        if "pci_devices" in instance and instance.pci_devices:
            freed = {pci_device.id for pci_device in pci_devices}
            instance.pci_devices.objects = [
                listed for listed in instance.pci_devices if listed.id not in freed
            ]


@contextlib.contextmanager
def _logged_only() -> Iterator[None]:
    """Let the claim's own error stand. Nova's next update saves what this did not."""
    try:
        yield
    except Exception as error:
        LOG.warning("A failed claim was undone only in memory: %r", error)
