"""What outlasts an erase: recorded in the baseline, checked, and put back."""

from __future__ import annotations

from collections.abc import Sequence
import dataclasses

from nova_pcicare.cleaners import base
from nova_pcicare.cleaners.nvme import boot_partitions, features, firmware, lockdown
from nova_pcicare.cleaners.nvme.drive import Drive, optional
from nova_pcicare.cleaners.nvme.findings import Findings, withheld
from nova_pcicare.cleaners.nvme.settings import Settings
from nova_pcicare.hardware.nvme import features as known_features
from nova_pcicare.hardware.nvme import logs


@dataclasses.dataclass(frozen=True)
class State:
    firmware: firmware.Firmware
    features: Sequence[features.Setting]
    lockdown: frozenset[lockdown.Prohibition]
    #: The Opal owner's password is not the factory's. None if it does not tell.
    owned: bool | None
    boot: boot_partitions.BootPartitions | None
    #: It was read after a tenant may have had the drive.
    trusted: bool = False
    #: A lockdown of ours may still be in force.
    locked_by_us: bool = False

    @classmethod
    def parse(cls, stored: base.Json) -> State:
        slots, boot = stored["firmware"]["slots"], stored["boot"]
        if slots:
            revisions = tuple(slots["revisions"])
            slots = logs.FirmwareSlots(slots["active"], slots["staged"], revisions)
        if boot:
            boot = boot_partitions.BootPartitions(boot["active"], (*boot["digests"],))
        settings = [features.Setting(*entry) for entry in stored["features"]]
        return cls(
            firmware=firmware.Firmware(stored["firmware"]["running"], slots),
            features=[one for one in settings if one.feature in known_features.BY_ID],
            lockdown=frozenset(
                lockdown.Prohibition(*one) for one in stored["lockdown"]
            ),
            owned=stored["owned"],
            boot=boot,
            trusted=stored["trusted"],
            locked_by_us=stored["locked_by_us"],
        )

    def stored(self) -> base.Json:
        return {
            **dataclasses.asdict(dataclasses.replace(self, features=())),
            "features": [list(vars(one).values()) for one in self.features],
            "lockdown": [list(one) for one in sorted(self.lockdown)],
        }


def read(drive: Drive, options: Settings) -> State:
    ours = lockdown.AGAINST_TENANTS if options.lockdown else frozenset()
    prohibited = frozenset(lockdown.read(drive))
    return State(
        firmware=firmware.read(drive),
        features=features.read(drive),
        lockdown=prohibited - ours,
        owned=_is_owned(drive),
        boot=boot_partitions.read(drive),
        locked_by_us=bool(prohibited & ours),
    )


class Restoration:
    """The steps of one clean, in the order in which they are called."""

    def __init__(
        self, drive: Drive, state: State | None, options: Settings, findings: Findings
    ) -> None:
        self._drive = drive
        self._state = state
        self._options = options
        self._findings = findings

    def unlock(self) -> None:
        state = self._state
        keep = set(state.lockdown if state else lockdown.read(self._drive))
        if state is None or state.trusted:
            keep -= lockdown.IN_OUR_WAY
        if self._options.lockdown:
            keep |= lockdown.AGAINST_TENANTS
        if lifted := lockdown.lift(self._drive, keep):
            self._findings.notes.append(
                f"Lifted the lockdown of {lockdown.names(lifted)}."
            )

    def restore_firmware(self) -> bool:
        """Say if the erase will be done by firmware that the operator chose."""
        if self._state is None:
            return True
        allowed = self._options.allowed_firmware
        found = firmware.restore(
            self._drive, self._state.firmware, allowed, self._findings
        )
        if found:
            self._state = dataclasses.replace(self._state, firmware=found)
        return found is not None

    def restore_the_rest(self) -> None:
        """Call it with the layout restored, and every namespace attached."""
        drive, state, findings = self._drive, self._state, self._findings
        if state is None:
            features.undo_harm(drive, findings)
            self._state = dataclasses.replace(read(drive, self._options), trusted=True)
        else:
            features.restore(drive, state.features, findings)
            settings = features.completed(drive, state.features, findings)
            self._state = dataclasses.replace(state, features=settings)
            if state.boot:
                boot_partitions.restore(drive, state.boot, findings)
            self._check_owner(state)
        if state is None or state.trusted:
            findings.notes.append(
                "The baseline's firmware and settings were taken on trust "
                f"{'at an earlier' if state else 'at this'} clean, so a tenant may "
                "have chosen them. Check them, then run 'nova-pcicare device relearn'."
            )

    def lock(self) -> State:
        """Call it last. Return the state to record."""
        drive, state, findings = self._drive, self._state, self._findings
        assert state is not None
        ours = lockdown.AGAINST_TENANTS
        # What was taken on trust may be a tenant's, so it lapses at a power cycle.
        wanted = set() if state.trusted else set(state.lockdown)
        if self._options.lockdown:
            wanted |= ours & lockdown.lockable(drive)
        found = lockdown.prohibit(drive, wanted)
        may_be_ours = self._options.lockdown or state.locked_by_us
        if extra := found - state.lockdown - (ours if may_be_ours else set()):
            findings.problems.append(
                f"A lockdown of {lockdown.names(extra)} cannot be lifted. Power-cycle "
                "the host, which ends it."
            )
        elif wanted - found and lockdown.ITSELF in found:
            findings.problems.append(
                f"Lockdown is prohibited, so {lockdown.names(wanted - found)} cannot "
                "be. Power-cycle the host."
            )
        elif missing := (wanted & state.lockdown) - found:
            findings.problems.append(
                f"The recorded lockdown of {lockdown.names(missing)} cannot be put "
                "back. Set it by hand, or run 'nova-pcicare device relearn'."
            )
        elif self._options.lockdown:
            findings.notes.append(_describe_lockdown(found & ours))
        in_force = may_be_ours and bool(found & ours)
        return dataclasses.replace(state, locked_by_us=in_force)

    def _check_owner(self, state: State) -> None:
        if state.owned is None or (owned := _is_owned(self._drive)) == state.owned:
            return
        if owned is None:
            problem = withheld("who owns its Opal security")
        elif owned:
            problem = (
                "Someone has set the drive's Opal owner password, and could lock it. "
                "Revert it with the PSID on its label."
            )
        else:
            problem = (
                "The drive's Opal owner password was removed. Set it again, or run "
                "'nova-pcicare device relearn'."
            )
        self._findings.problems.append(problem)


def _is_owned(drive: Drive) -> bool | None:
    if not drive.controller().has_security:
        return None
    return optional(lambda: logs.is_owned(drive.do.security_discovery()))


def _describe_lockdown(in_force: set[lockdown.Prohibition]) -> str:
    if not in_force:
        return "The drive cannot lock down firmware or security commands."
    done = f"Locked down until the next power cycle: {lockdown.names(in_force)}."
    if lockdown.ITSELF in in_force:
        return done
    return f"{done} The drive cannot prohibit Lockdown, so a tenant can lift that."
