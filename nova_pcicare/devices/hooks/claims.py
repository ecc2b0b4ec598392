"""Hooks on nova's claims: turn a refusal into nova's error, and undo a failure."""

from collections.abc import Iterator
import contextlib
import dataclasses
import functools
from typing import Any

from nova import exception
from oslo_log import log as logging

from nova_pcicare.boundary import patching
from nova_pcicare.boundary.contract import CLIENT, PCI_TRACKER, TRACKER, Original, hook
from nova_pcicare.devices.hooks.allocated_devices import from_flavor, provider_of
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

    @hook(f"{TRACKER}._setup_pci_tracker")
    def _hook_pci_tracker(self, original: Original, *args: Any, **kwargs: Any) -> None:
        existed = self.host.pci_tracker is not None
        try:
            original(*args, **kwargs)
        finally:
            # Nova keeps the tracker even if the rest of its set-up fails.
            if (pci_tracker := self.host.pci_tracker) is not None and not existed:
                patching.on_objects(self.pci, pci_tracker, pci_tracker.stats)

    @hook(f"{TRACKER}.instance_claim")
    def _build(
        self,
        original: Original,
        context: Any,
        instance: Any,
        nodename: str,
        allocations: Any,
        limits: Any = None,
    ) -> Any:
        tracker = original.__self__
        if self.service.enforcing:
            self._forget_earlier_stay(instance)
        # Only an unshelved server has a past.
        past = None if instance.launched_at else 0
        claim = ClaimUnderWay(
            instance.uuid, instance.project_id, allocations, past, True
        )
        try:
            with self._claiming(claim, exception.ComputeResourcesUnavailable):
                return original(context, instance, nodename, allocations, limits)
        except Exception:
            # Nova aborts only a claim that it got to the end of (LP 1860555).
            if claim.taken and self.service.enforcing:
                if instance.uuid in tracker.tracked_instances:
                    with _logged_only():
                        tracker.abort_instance_claim(context, instance, nodename)
                self._give_back(instance, claim.taken)
            raise

    @hook(f"{TRACKER}.resize_claim")
    def _resize(
        self,
        original: Original,
        context: Any,
        instance: Any,
        flavor: Any,
        nodename: str,
        migration: Any,
        allocations: Any,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        given = context, instance, flavor, nodename, migration, allocations
        try:
            with self._moving(instance, allocations, migration):
                return original(*given, *args, **kwargs)
        except exception.ComputeResourcesUnavailable as error:
            if not isinstance(error.__cause__, Refused | Unreachable):
                raise
            # Without an alternate, nova would put a healthy server into ERROR.
            raise exception.InstanceFaultRollback(inner_exception=error) from error

    @hook(f"{TRACKER}.rebuild_claim")
    def _evacuate(
        self,
        original: Original,
        context: Any,
        instance: Any,
        nodename: str,
        allocations: Any,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        with self._moving(instance, allocations, kwargs.get("migration")):
            return original(context, instance, nodename, allocations, *args, **kwargs)

    @hook(f"{TRACKER}.live_migration_claim")
    def _live_migrate_with_numa(
        self,
        original: Original,
        context: Any,
        instance: Any,
        nodename: str,
        migration: Any,
        limits: Any,
        allocs: Any,
    ) -> Any:
        with self._moving(instance, allocs, migration):
            return original(context, instance, nodename, migration, limits, allocs)

    @hook(f"{TRACKER}.claim_pci_devices")
    def _live_migrate_or_attach(
        self,
        original: Original,
        context: Any,
        pci_requests: Any,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        claim_them = functools.partial(original, context, pci_requests, *args, **kwargs)
        if not any(map(from_flavor, pci_requests.requests)):
            return claim_them()
        server, client = pci_requests.instance_uuid, original.__self__.reportclient
        allocations = client.get_allocations_for_consumer(context, server)
        claim = ClaimUnderWay(server, None, allocations or {})
        # This error makes the conductor try its next host.
        with self._claiming(claim, exception.MigrationPreCheckError):
            return claim_them()

    @contextlib.contextmanager
    def _moving(
        self, instance: Any, allocations: Any, migration: Any
    ) -> Iterator[None]:
        latest = migration.id if migration else None
        claim = ClaimUnderWay(
            instance.uuid, instance.project_id, allocations or {}, latest
        )
        try:
            with self._claiming(claim, exception.ComputeResourcesUnavailable):
                yield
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
