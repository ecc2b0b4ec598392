"""Hooks on nova's claims: take what placement allocated, if it is clean."""

from collections.abc import Callable, Iterator, Mapping
import contextlib
import dataclasses
import inspect
import threading
from typing import Any

from nova import exception
from oslo_log import log as logging

from nova_pcicare.cleaners.base import Device
from nova_pcicare.compute import hooking, pinning
from nova_pcicare.compute.nova_host import NovaHost
from nova_pcicare.devices.gate import Gate, Refused
from nova_pcicare.devices.host import Unreachable

LOG = logging.getLogger(__name__)

Original = Callable[..., Any]


@dataclasses.dataclass
class _Claim:
    server_uuid: str
    project_id: str | None
    allocations: Mapping[str, Any]
    #: The id of the server's latest migration, or None if it must be looked up.
    migration: int | None = None
    is_build: bool = False
    taken: list[Any] = dataclasses.field(default_factory=list)


class ClaimHooks:
    def __init__(
        self,
        host: NovaHost,
        gate: Gate,
        wake: Callable[[str], None],
        doubt: Callable[[str], None],
        on_take: Callable[[str, list[str], bool], None],
    ) -> None:
        self._host = host
        self._tracker = host.tracker
        self._gate = gate
        self._wake = wake
        self._doubt = doubt
        self._on_take = on_take
        self._enforcing = not gate.register.policy.observe_only
        self._thread = threading.local()

    @property
    def current(self) -> _Claim | None:
        return getattr(self._thread, "claim", None)

    def install(self) -> None:
        hooking.wrap(self._tracker, "instance_claim", self._build)
        hooking.wrap(self._tracker, "resize_claim", self._resize)
        hooking.wrap(self._tracker, "rebuild_claim", self._move)
        hooking.wrap(self._tracker, "live_migration_claim", self._move)
        hooking.wrap(self._tracker, "claim_pci_devices", self._live_migrate_or_attach)
        hooking.wrap(self._tracker, "_setup_pci_tracker", self._setup_pci_tracker)

    def _setup_pci_tracker(self, original: Original, *args: Any, **kwargs: Any) -> None:
        existed = self._tracker.pci_tracker is not None
        try:
            original(*args, **kwargs)
        finally:
            # Nova keeps the tracker even if the rest of its set-up fails.
            pci_tracker = self._tracker.pci_tracker
            if pci_tracker is not None and not existed:
                hooking.wrap(pci_tracker, "_claim_instance", self._mark)
                hooking.wrap(pci_tracker, "_free_device", self._wake_on_free)
                hooking.wrap(pci_tracker.stats, "support_requests", self._test_pinned)
                hooking.wrap(pci_tracker.stats, "_filter_pools", self._hide_unclean)

    def _build(self, original: Original, *args: Any, **kwargs: Any) -> Any:
        given = _by_name(original, args, kwargs)
        instance = given["instance"]
        if self._enforcing:
            self._forget_earlier_stay(instance)
        claim = _Claim(
            instance.uuid,
            instance.project_id,
            given["allocations"],
            # Only an unshelved server has a past.
            migration=None if instance.launched_at else 0,
            is_build=True,
        )
        try:
            with self._claiming(claim, exception.ComputeResourcesUnavailable):
                return original(*args, **kwargs)
        except Exception:
            # Nova aborts only a claim that it got to the end of (LP 1860555).
            if claim.taken and self._enforcing:
                if instance.uuid in self._tracker.tracked_instances:
                    with _logged_only():
                        self._tracker.abort_instance_claim(
                            given["context"], instance, given["nodename"]
                        )
                self._give_back(instance, claim.taken)
            raise

    def _resize(self, original: Original, *args: Any, **kwargs: Any) -> Any:
        try:
            return self._move(original, *args, **kwargs)
        except exception.ComputeResourcesUnavailable as error:
            if not isinstance(error.__cause__, Refused | Unreachable):
                raise
            # Without an alternate, nova would put a healthy server into ERROR.
            raise exception.InstanceFaultRollback(inner_exception=error) from error

    def _move(self, original: Original, *args: Any, **kwargs: Any) -> Any:
        given = _by_name(original, args, kwargs)
        instance = given["instance"]
        allocations = given.get("allocations") or given.get("allocs") or {}
        claim = _Claim(instance.uuid, instance.project_id, allocations)
        if migration := given.get("migration"):
            claim.migration = migration.id
        try:
            with self._claiming(claim, exception.ComputeResourcesUnavailable):
                return original(*args, **kwargs)
        except Exception:
            if claim.taken and self._enforcing:
                self._give_back(instance, claim.taken)
            raise
        finally:
            self._wake_all(claim.taken)

    def _live_migrate_or_attach(
        self, original: Original, context: Any, requests: Any, *args: Any, **kwargs: Any
    ) -> Any:
        if not any(map(pinning.from_flavor, requests.requests)):
            return original(context, requests, *args, **kwargs)
        allocations = self._tracker.reportclient.get_allocations_for_consumer(
            context, requests.instance_uuid
        )
        claim = _Claim(requests.instance_uuid, None, allocations or {})
        try:
            # This error makes the conductor try its next host.
            with self._claiming(claim, exception.MigrationPreCheckError):
                return original(context, requests, *args, **kwargs)
        finally:
            self._wake_all(claim.taken)

    @contextlib.contextmanager
    def _claiming(self, claim: _Claim, refusal: Any) -> Iterator[None]:
        self._thread.claim = claim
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
            for pci_device in self._host.pci_devices().values():
                if pinning.provider_of(pci_device) in (claim.allocations or ()):
                    self._doubt(pci_device.address)
            raise refusal(reason=reason) from error
        finally:
            self._thread.claim = None

    def _pinned(self, requests: list[Any]) -> list[Any]:
        if self.current is None or not self._enforcing:
            return requests
        return pinning.pin(self._host, self._gate, requests, self.current.allocations)

    def _test_pinned(
        self, original: Original, requests: list[Any], *args: Any, **kwargs: Any
    ) -> Any:
        return original(self._pinned(requests), *args, **kwargs)

    def _hide_unclean(
        self, original: Original, pools: Any, request: Any, cells: Any, rp_uuids: Any
    ) -> Any:
        # A tagged request can reach only devices that pinning has checked.
        if not rp_uuids:
            free = [pci_device for pool in pools for pci_device in pool["devices"]]
            hidden = self._gate.unavailable(self._host.one_time_use_among(free))
            pools = [pool for pool in pools if pool.get("address") not in hidden]
        return original(pools, request, cells, rp_uuids)

    def _mark(self, original: Original, context: Any, requests: Any, numa: Any) -> Any:
        pinned = type(requests)(
            instance_uuid=requests.instance_uuid,
            requests=self._pinned(requests.requests),
        )
        taken = original(context, pinned, numa)
        claim = self.current
        try:
            self._take(self._host.one_time_use_among(taken), requests.instance_uuid)
        except Exception:
            # Nova has not listed them yet, so only a restart would free them.
            for pci_device in taken:
                self._tracker.pci_tracker._free_device(pci_device)
            raise
        if claim:
            claim.taken += taken
        return taken

    def _take(self, devices: list[Device], server_uuid: str) -> None:
        if not devices:
            return
        claim = self.current or _Claim(server_uuid, None, {})
        migration = claim.migration
        if migration is None:
            migration = self._host.last_migration(server_uuid)
        self._gate.take(devices, server_uuid, claim.project_id, migration)
        addresses = [device.address for device in devices]
        self._on_take(server_uuid, addresses, claim.is_build)

    def _wake_on_free(
        self, original: Original, pci_device: Any, *args: Any, **kwargs: Any
    ) -> None:
        try:
            original(pci_device, *args, **kwargs)
        finally:
            self._wake(pci_device.address)

    def _wake_all(self, pci_devices: list[Any]) -> None:
        for pci_device in pci_devices:
            self._wake(pci_device.address)

    def _forget_earlier_stay(self, instance: Any) -> None:
        """Nova forgets to free a server that is shelved soon after a move."""
        pci_tracker = self._tracker.pci_tracker
        stale = pci_tracker.allocations.get(instance.uuid, ()) if pci_tracker else ()
        if in_placement := list(filter(pinning.provider_of, stale)):
            self._give_back(instance, in_placement)

    def _give_back(self, instance: Any, pci_devices: list[Any]) -> None:
        with self._host.locked():
            pci_tracker = self._tracker.pci_tracker
            for pci_device in pci_devices:
                pci_tracker.free_device(pci_device, instance)
            with _logged_only():
                pci_tracker.save(instance._context.elevated())
        # This object goes on to the next host, which would use what it lists.
        if "pci_devices" in instance and instance.pci_devices:
            freed = {pci_device.id for pci_device in pci_devices}
            instance.pci_devices.objects = [
                listed for listed in instance.pci_devices if listed.id not in freed
            ]


def _by_name(original: Original, args: Any, kwargs: Any) -> dict[str, Any]:
    return dict(inspect.signature(original).bind(*args, **kwargs).arguments)


@contextlib.contextmanager
def _logged_only() -> Iterator[None]:
    """Let the claim's own error stand. Nova's next update saves what this did not."""
    try:
        yield
    except Exception as error:
        LOG.warning("A failed claim was undone only in memory: %r", error)
