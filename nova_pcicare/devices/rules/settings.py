"""The operator's settings for the life of devices, checked and typed."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
import dataclasses
import pathlib

from oslo_config import cfg

from nova_pcicare import errors
from nova_pcicare.conf.choices import choice
from nova_pcicare.devices.rules.drive import Drive
from nova_pcicare.devices.rules.states import Cause, State
from nova_pcicare.hardware import writer_lock

LONGEST_RETRY_WAIT = 3600
#: A host's fault is mended for all its drives at once, and nobody tells us when.
LONGEST_WAIT_FOR_HOST = 60
LONGEST_ERASE_DELAY = 3650 * 86400
#: What a cause has that ``erase_delay`` does not name.
DEFAULT_DELAYS = {
    Cause.DELETE: 0,
    Cause.MOVE: 0,
    Cause.SHELVE: 0,
    Cause.EVACUATE: 86400,
}
#: What on an unknown drive has it held.
HOLD_UNKNOWN = ("any-data", "signature", "never")


@dataclasses.dataclass(frozen=True)
class Settings:
    host: str
    state_dir: pathlib.Path
    clean_new_devices: bool
    hold_unknown: str
    erase_delay: Mapping[Cause, int]
    observe_only: bool
    max_concurrent_cleans: int
    max_clean_attempts: int
    retry_interval: float
    history_per_device: int
    #: Whether nova reserves a used device while the plugin is off.
    nova_reserves: bool = True
    #: For certificates. Property numbers are by serial number, in lower case.
    responsible: str | None = None
    location: str | None = None
    property_numbers: Mapping[str, str] = dataclasses.field(default_factory=dict)

    @classmethod
    def from_conf(cls, conf: cfg.ConfigOpts, host: str) -> Settings:
        options = conf.pcicare
        state_dir = pathlib.Path(options.state_dir)
        if not state_dir.is_absolute():
            raise errors.SettingsError(
                "[pcicare] state_dir",
                f"{options.state_dir!r} is not an absolute path",
                "Name a directory on local, persistent storage",
            )
        return cls(
            host=host,
            state_dir=state_dir,
            clean_new_devices=options.clean_new_devices,
            hold_unknown=choice(
                "hold_unknown_drives", options.hold_unknown_drives, HOLD_UNKNOWN
            ),
            erase_delay=parse_erase_delay(options.erase_delay),
            observe_only=options.observe_only,
            max_concurrent_cleans=options.max_concurrent_cleans,
            max_clean_attempts=options.max_clean_attempts,
            retry_interval=options.retry_interval,
            history_per_device=options.history_per_device,
            responsible=options.certificate_responsible or None,
            location=options.certificate_location or None,
            property_numbers={
                serial.casefold(): number
                for serial, number in options.certificate_property_numbers.items()
            },
        )

    def lock_path(self, address: str) -> pathlib.Path:
        return writer_lock.path_for(self.state_dir, self.host, address)

    def delay_for(self, drive: Drive) -> int:
        if drive.give_back:
            return drive.give_back.seconds
        longest = max(self.erase_delay.values())
        delay = self.erase_delay.get(drive.cause, longest) if drive.cause else 0
        return max(delay, self.erase_delay[Cause.EVACUATE] * drive.has_only_copy)

    def delay_left(self, drive: Drive) -> float:
        """Seconds for which a dirty drive's data is still kept, as last saved."""
        skipped = drive.orders.skip_delay and not drive.give_back
        if drive.state is not State.DIRTY or skipped:
            return 0
        return max(self.delay_for(drive) - drive.delay_served, 0)

    def retry_wait(self, failures: int) -> float:
        doublings = min(failures - 1, 32)
        return min(self.retry_interval * 2.0**doublings, LONGEST_RETRY_WAIT)


def parse_erase_delay(pairs: Iterable[str]) -> dict[Cause, int]:
    delays: dict[Cause, int] = {}
    for pair in filter(str.strip, pairs):
        name, _, seconds = pair.replace("=", ":").partition(":")
        try:
            cause, delay = Cause(name.strip().lower()), int(seconds)
            if cause not in DEFAULT_DELAYS.keys() - delays:
                raise ValueError
            if not 0 <= delay <= LONGEST_ERASE_DELAY:
                raise ValueError
        except ValueError:
            raise errors.SettingsError(
                "[pcicare] erase_delay",
                f"cannot use {pair!r}",
                "Write cause:seconds, such as evacuate:86400, with 0 to "
                f"{LONGEST_ERASE_DELAY} seconds and each of "
                f"{', '.join(cause.value for cause in DEFAULT_DELAYS)} at most once",
            ) from None
        delays[cause] = delay
    return DEFAULT_DELAYS | delays
