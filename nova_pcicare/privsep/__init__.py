"""All that runs as root, behind an oslo.privsep context of our own.

Nova-compute has already told oslo.privsep its root helper, which starts the daemon
at the first call and gives it nova's configuration files.
"""

from collections.abc import Iterator
import contextlib

from oslo_config import cfg
from oslo_privsep import capabilities, daemon, priv_context

from nova_pcicare import errors

_SECTION = "pcicare_privsep"

context = priv_context.PrivContext(
    __name__,
    cfg_section=_SECTION,
    pypath=f"{__name__}.context",
    capabilities=[
        # NVMe commands, and enabling a PCI function that has no driver.
        capabilities.CAP_SYS_ADMIN,
        # The writer locks lie in a directory that only nova's user may enter.
        capabilities.CAP_DAC_READ_SEARCH,
    ],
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
            "privsep",
            f"The privileged daemon is not running ({error}). Check that nova's user "
            "may run nova-rootwrap with sudo, and that the first privsep-helper in "
            "rootwrap's exec_dirs can import nova_pcicare.",
        ) from error


def check() -> list[str]:
    """Start the daemon, and return the one-time-use addresses that it accepts.

    This touches no device. It raises ``Unavailable`` if the daemon cannot start.
    """
    from nova_pcicare.privsep import entrypoints

    with explained():
        return list(entrypoints.accepted_addresses())
