"""A check is a generator of findings. This turns one into an upgrade check."""

from collections.abc import Callable, Iterator
from typing import Any

from oslo_upgradecheck import upgradecheck

from nova_pcicare import errors, text

Findings = Iterator[upgradecheck.Result]


class Skipped(upgradecheck.Result):  # type: ignore[misc]
    """The check does not apply to this host."""


def failure(details: object) -> Any:
    return upgradecheck.Result(upgradecheck.Code.FAILURE, text.one_line(details))


def warning(details: object) -> Any:
    return upgradecheck.Result(upgradecheck.Code.WARNING, text.one_line(details))


def note(details: str) -> Any:
    return upgradecheck.Result(upgradecheck.Code.SUCCESS, details)


def skipped(why: str) -> Any:
    return Skipped(upgradecheck.Code.SUCCESS, f"Does not apply: {why}.")


def summarised(check: Callable[[], Findings]) -> Callable[[object], Any]:
    def run(commands: object) -> Any:
        found = []
        try:
            for finding in check():
                found.append(finding)
        except errors.PciCareError as error:
            found.append(failure(error))
        except Exception as error:
            # What could not be checked has not passed, and hides no other check.
            found.append(failure(f"Cannot be checked: {type(error).__name__}: {error}"))
        worst = max((one.code for one in found), default=upgradecheck.Code.SUCCESS)
        applies = not found or not all(isinstance(one, Skipped) for one in found)
        kind = upgradecheck.Result if applies else Skipped
        return kind(worst, " ".join(f.details for f in found) or None)

    return run


def is_libvirt_host(conf: Any) -> bool:
    return "libvirt" in (conf.compute_driver or "").lower()
