"""Turns a failure of another service into something to wait for.

The reasons name only the kind of error: request ids would make each retry look new.
"""

from collections.abc import Iterator
import contextlib

from keystoneauth1 import exceptions as keystone_errors
from nova import exception
from nova.virt.libvirt import driver as nova_driver
from oslo_db import exception as db_errors
import oslo_messaging

from nova_pcicare.boundary import placement
from nova_pcicare.devices.host import Unreachable

_OF_THE_CONDUCTOR = (oslo_messaging.MessagingException, db_errors.DBError)


@contextlib.contextmanager
def _waiting_for(what: str, *kinds: type[Exception]) -> Iterator[None]:
    try:
        yield
    except kinds as error:
        # Nova raises one error for every failure to write to placement.
        vague = isinstance(error, exception.ResourceProviderSyncFailed)
        cause = (vague and error.__context__) or error
        raise Unreachable(f"{what} ({type(cause).__name__})") from error


def of_conductor() -> contextlib.AbstractContextManager[None]:
    return _waiting_for("the conductor to answer", *_OF_THE_CONDUCTOR)


def of_libvirt() -> contextlib.AbstractContextManager[None]:
    kinds = nova_driver.libvirt.libvirtError, exception.HypervisorUnavailable
    return _waiting_for("libvirt to answer", *kinds)


@contextlib.contextmanager
def of_nova(task: str) -> Iterator[None]:
    """Around a task of nova's, which may need any of the three."""
    kinds = exception.NovaException, keystone_errors.ClientException
    with _waiting_for(f"{task} to succeed", *kinds), of_conductor(), of_libvirt():
        yield


@contextlib.contextmanager
def of_placement() -> Iterator[None]:
    try:
        yield
    except placement.PlacementError as error:
        how = f"HTTP {error.status}" if error.status else type(error.__cause__).__name__
        reason = {
            placement.Outage: f"placement to answer ({how})",
            placement.Conflict: "its provider in placement to stop changing",
            placement.NotFound: "its provider to be created again",
        }.get(type(error), f"placement to accept our request ({how})")
        raise Unreachable(reason) from error
