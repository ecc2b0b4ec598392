"""All that runs as root, behind an oslo.privsep context of our own.

Nova-compute has already told oslo.privsep its root helper, which starts the daemon
at the first call and gives it nova's configuration files.
"""

from collections.abc import Iterator
import contextlib
import pathlib
import re

from oslo_config import cfg
from oslo_privsep import capabilities, daemon, priv_context

from nova_pcicare import errors

_SECTION = "pcicare_privsep"
_PROCESS_STATUS = pathlib.Path("/proc/self/status")
_CAPABILITIES = {
    # NVMe commands, and enabling a PCI function that has no driver.
    "CAP_SYS_ADMIN": capabilities.CAP_SYS_ADMIN,
    # The writer locks lie in a directory that only nova's user may enter.
    "CAP_DAC_READ_SEARCH": capabilities.CAP_DAC_READ_SEARCH,
    # To run blkid as nobody. A child that is still root regains every capability.
    "CAP_SETUID": capabilities.CAP_SETUID,
    "CAP_SETGID": capabilities.CAP_SETGID,
}

context = priv_context.PrivContext(
    __name__,
    cfg_section=_SECTION,
    pypath=f"{__name__}.context",
    capabilities=list(_CAPABILITIES.values()),
)
# The default is the CPU count, so a few slow drives would stop the rest. A device
# takes one thread, and threads start only when they are needed.
cfg.CONF.set_default("thread_pool_size", 2048, group=_SECTION)


class Unavailable(errors.HostFault):
    """The privileged daemon did not start, or died."""


@contextlib.contextmanager
def explained() -> Iterator[None]:
    try:
        yield
    except (daemon.FailedToDropPrivileges, OSError) as error:
        raise Unavailable(
            "privsep", f"The privileged daemon is not running ({error}). {_cure()}"
        ) from error


def _cure() -> str:
    if lacking := _unobtainable_capabilities():
        return (
            f"It needs {' and '.join(lacking)}, which even root lacks here. Add that "
            "to the container, or to the service's CapabilityBoundingSet."
        )
    return (
        "Check that nova's user may run nova-rootwrap with sudo, and that the first "
        "privsep-helper in rootwrap's exec_dirs can import nova_pcicare."
    )


def _unobtainable_capabilities() -> list[str]:
    """Sudo gives no capability that is outside the caller's bounding set."""
    with contextlib.suppress(OSError):
        if found := re.search(rb"\nCapBnd:\s*(\w+)", _PROCESS_STATUS.read_bytes()):
            bound = int(found[1], 16)
            return [name for name, bit in _CAPABILITIES.items() if not bound >> bit & 1]
    return []


def is_starting() -> bool:
    return context.start_lock.locked()


def check() -> list[str]:
    """Start the daemon, and return the one-time-use addresses that it accepts.

    This touches no device. It raises ``Unavailable`` if the daemon cannot start.
    """
    from nova_pcicare.privsep import entrypoints

    with explained():
        return list(entrypoints.accepted_addresses())


def forbidden_nodes(address: str) -> list[str]:
    """List the nodes of this drive in /dev that the daemon may not open."""
    from nova_pcicare.privsep import entrypoints

    with explained():
        return list(entrypoints.forbidden_nodes(address))


def remove_udev_rule() -> None:
    from nova_pcicare.privsep import entrypoints

    with explained():
        entrypoints.remove_udev_rule()
