"""Keeps nova from adding an allocation for a one-time-use device.

It tries to for a claim that lacks one, as after a failed resize. The device is
reserved, so placement must refuse, which fails every resource update and stops
the service at start-up. The server's other PCI devices are healed as usual.
"""

from collections.abc import Callable, Iterator
import contextlib
import threading
from typing import Any

from nova.compute import pci_placement_translator as translator

from nova_pcicare.compute import hooking

_thread = threading.local()


def _update_allocations(
    original: Callable[..., Any], provider: Any, *args: Any, **kwargs: Any
) -> Any:
    if provider.is_otu and getattr(_thread, "sparing", False):
        return False
    return original(provider, *args, **kwargs)


def install() -> None:
    """Nova makes these objects anew in each update, so the hook is on their class."""
    owner = translator.PciResourceProvider
    if not hasattr(owner.update_allocations, "__wrapped__"):
        hooking.wrap(owner, "update_allocations", _update_allocations)


@contextlib.contextmanager
def sparing_one_time_use(sparing: bool) -> Iterator[None]:
    _thread.sparing = sparing
    try:
        yield
    finally:
        _thread.sparing = False
