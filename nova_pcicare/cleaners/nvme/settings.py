"""The ``nvme`` cleaner's options, checked."""

from __future__ import annotations

import dataclasses
import pathlib

from oslo_config import cfg

from nova_pcicare import errors
from nova_pcicare.cleaners.nvme import methods
from nova_pcicare.cleaners.nvme.drive import Drive
from nova_pcicare.conf.choices import choice


@dataclasses.dataclass(frozen=True)
class Settings:
    state_dir: pathlib.Path
    floor: str
    allowed: frozenset[str]
    full_read_back: bool
    stall_seconds: float
    clear_memory: bool
    crypto_format: str
    ports_unused: bool

    def method_for(self, drive: Drive) -> methods.Method:
        return methods.choose(drive, self.allowed, self.floor, self.crypto_format)

    @classmethod
    def read(cls, conf: cfg.ConfigOpts) -> Settings:
        options = conf.pcicare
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
            state_dir=pathlib.Path(options.state_dir).absolute(),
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
        )
