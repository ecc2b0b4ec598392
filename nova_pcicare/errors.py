"""Errors that reach an operator. Each message names the cause and the fix."""


class PciCareError(Exception):
    pass


class SettingsError(PciCareError):
    """An option has a value that the service cannot run with."""

    def __init__(self, option: str, problem: str, fix: str) -> None:
        super().__init__(f"{option}: {problem}. {fix}.")


class UnsupportedNova(PciCareError):
    """Nova lacks something that a hook relies on."""
