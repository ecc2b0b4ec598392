"""Turns any failure of another service into something to wait for."""

from collections.abc import Iterator
import contextlib

from oslo_log import log as logging

from nova_pcicare.devices.host import Unreachable

LOG = logging.getLogger(__name__)


@contextlib.contextmanager
def waiting_on(service: str) -> Iterator[None]:
    try:
        yield
    except Unreachable:
        raise
    except Exception as error:
        LOG.debug("A request to %s failed.", service, exc_info=True)
        # Only the kind of error: request ids would make each retry look new.
        raise Unreachable(f"{service} to answer ({type(error).__name__})") from error
