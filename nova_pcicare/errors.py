"""Errors that reach an operator. Each message names the cause and the fix."""

import errno


class PciCareError(Exception):
    #: Its kind, in an answer from another host and in lists of hosts.
    code = "failed"


class NotHere(PciCareError):
    """The host has no such device."""

    code = "not-here"


class UnknownHost(PciCareError):
    """No compute host has the name that was given."""


class Unheard(PciCareError):
    """A request has not reached a plugin that acts on it."""


class HostDown(Unheard):
    code = "down"


class NoAnswer(Unheard):
    code = "no-answer"


class OtherBroker(Unheard):
    code = "not-asked"

    def __init__(self) -> None:
        super().__init__(
            "It listens on a broker that this configuration does not name. Give the "
            "API's nova.conf with --config-file."
        )


class Unsupported(Unheard):
    code = "older-release"


class Unprotected(Unheard):
    """The host has switched the care of devices off."""

    code = "unprotected"


class SettingsError(PciCareError):
    """An option has a value that the service cannot run with."""

    def __init__(self, option: str, problem: str, fix: str) -> None:
        super().__init__(f"{option}: {problem}. {fix}.")


class UnsupportedNova(PciCareError):
    """Nova lacks something that a hook relies on."""


class CleanFailed(PciCareError):
    """The attempt failed. It is retried, and ends in quarantine at the limit."""


class DeviceUnfit(CleanFailed):
    """Trying again cannot help, so the device is quarantined at once."""


class HostFault(CleanFailed):
    """The host is at fault, and not the device. It waits, and no attempt is counted.

    ``cause`` is one word for the alert, such as ``privsep``, ``dev`` or ``module``.
    """

    def __init__(self, cause: str, message: str) -> None:
        # Privsep rebuilds an exception from its args.
        super().__init__(cause, message)
        self.cause = cause

    def __str__(self) -> str:
        return str(self.args[1])


def raise_if_not_permitted(error: OSError) -> None:
    """Blame the host, and not the device, for an error of permission."""
    if error.errno in (errno.EACCES, errno.EPERM, errno.EROFS):
        raise HostFault(
            "permission",
            f"The privileged daemon was refused: {error}. It needs access to the "
            "drives' nodes in /dev, a writable /sys and CAP_SYS_ADMIN.",
        ) from error


class DeviceBusy(PciCareError):
    """Something uses the device. It waits, and no attempt is counted."""


class Interrupted(PciCareError):
    """The cleaner gave up because ``Job.stopping`` was set."""
