"""Resets a PCI function in the strongest way that touches nothing else."""

from __future__ import annotations

from nova_pcicare import errors
from nova_pcicare.privsep import bus_reset, pci

_DISPLAY_CLASS, _ACCELERATOR_CLASS = "03", "12"


def run(function: pci.Function) -> str:
    """Return, once the function answers again, a sentence on which reset ran."""
    for one in (function, *function.children()):
        one.require_idle()
    has_its_own = _can_reset_alone(function)
    is_gpu = function.pci_class.startswith((_DISPLAY_CLASS, _ACCELERATOR_CLASS))
    # The kernel prefers a function-level reset, which leaves most of a GPU running.
    obstacle = bus_reset.attempt(function) if is_gpu or not has_its_own else ""
    if obstacle is not None and not has_its_own:
        raise errors.DeviceUnfit(
            f"The kernel has no way to reset {function.address} on its own, and a bus "
            f"reset is not possible: {obstacle}. Bind all of the card's functions to "
            "vfio-pci, or clean it with [pcicare] cleaner_command."
        )
    try:
        done = "Reset: bus." if obstacle is None else _reset_alone(function, obstacle)
        returned = pci.wait_until(lambda: _answers(function), pci.RETURN_SECONDS)
    except OSError as error:
        errors.raise_if_not_permitted(error)
        raise errors.CleanFailed(
            f"The reset of {function.address} failed: {error}. See the kernel's log."
        ) from error
    if not returned:
        raise errors.DeviceUnfit(
            f"{function.address} did not come back within {pci.RETURN_SECONDS:.0f} s "
            "of its reset. Power-cycle the host."
        )
    return done


def _can_reset_alone(function: pci.Function) -> bool:
    # The kernel lists "bus" before it meets a card's other functions, and then refuses.
    only_bus = function.read("reset_method").split() == ["bus"]
    shares_it = only_bus and len(bus_reset.functions_of_card(function)) > 1
    return (function.path / "reset").exists() and not shares_it


def _reset_alone(function: pci.Function, obstacle: str) -> str:
    # The kernel lists the methods that the function supports, and takes the first.
    method = next(iter(function.read("reset_method").split()), "the kernel's choice")
    (function.path / "reset").write_text("1")
    why = f" A bus reset was not possible: {obstacle}." if obstacle else ""
    return f"Reset: {method}.{why * (method != 'bus')}"


def _answers(function: pci.Function) -> bool:
    # An absent function reads as all ones. So do a virtual function's IDs, but never
    # its class.
    return function.config(12)[9:12][::-1].hex() == function.pci_class
