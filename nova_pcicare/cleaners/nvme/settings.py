"""The ``nvme`` cleaner's options, checked."""

from __future__ import annotations

from collections.abc import Iterable
import dataclasses
from typing import Any

from nova_pcicare import errors
from nova_pcicare.cleaners.nvme import methods
from nova_pcicare.cleaners.nvme.drive import Drive
from nova_pcicare.conf.choices import choice


@dataclasses.dataclass(frozen=True)
class Settings:
    floor: str
    allowed: frozenset[str]
    full_read_back: bool
    stall_seconds: float
    clear_memory: bool
    crypto_format: str
    ports_unused: bool
    allowed_firmware: frozenset[str]
    lockdown: bool
    max_wear: int
    min_spare: int
    max_new_errors: int

    def method_for(self, drive: Drive) -> methods.Method:
        return methods.choose(drive, self.allowed, self.floor, self.crypto_format)

    def without_sanitize(self) -> Settings:
        others = (
            one.name for one in methods.STRONGEST_FIRST if not one.sanitize_action
        )
        return dataclasses.replace(self, allowed=self.allowed.intersection(others))

    @classmethod
    def read(cls, options: Any) -> Settings:
        floor = choice(
            "nvme_minimum_level", options.nvme_minimum_level, ("clear", "purge")
        )
        verification = choice(
            "nvme_verification", options.nvme_verification, ("markers", "full")
        )
        levels = {method.name: method.level for method in methods.STRONGEST_FIRST}
        allowed = frozenset(
            choice("nvme_methods", name, list(levels))
            for name in options.nvme_methods
            if name.strip()
        )
        if not any(floor in ("clear", levels[name]) for name in allowed):
            raise errors.SettingsError(
                "[pcicare] nvme_methods",
                f"it lists no method that reaches the level {floor}",
                "Add one, or remove the option to allow them all",
            )
        return cls(
            floor=floor,
            allowed=allowed,
            full_read_back=verification == "full",
            stall_seconds=options.nvme_stall_timeout,
            clear_memory=options.nvme_clear_controller_memory,
            crypto_format=choice(
                "nvme_crypto_format_level",
                options.nvme_crypto_format_level,
                ("auto", "ocp", "purge", "clear"),
            ),
            ports_unused=options.nvme_other_ports_unused,
            allowed_firmware=_revisions(options.nvme_allowed_firmware),
            lockdown=options.nvme_lockdown,
            max_wear=options.nvme_max_wear_percent,
            min_spare=options.nvme_min_spare_percent,
            max_new_errors=options.nvme_max_new_media_errors,
        )


def _revisions(typed: Iterable[str]) -> frozenset[str]:
    revisions = frozenset(filter(None, map(str.strip, typed)))
    for revision in revisions:
        if len(revision) > 8 or not revision.isascii():
            raise errors.SettingsError(
                "[pcicare] nvme_allowed_firmware",
                f"{revision!r} is no revision, which has up to 8 ASCII characters",
                "Write each as 'nvme fw-log' shows it, with commas between them",
            )
    return revisions
