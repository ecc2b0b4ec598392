"""The start-up check of the private nova names that hooks rely on."""

from collections.abc import Iterable
import operator
import pkgutil

from nova_pcicare import errors

SUPPORTED_RELEASES = range(32, 35)
SUPPORTED = f"nova {SUPPORTED_RELEASES[0]} to {SUPPORTED_RELEASES[-1]}"


def require(names: Iterable[str]) -> None:
    """Raise unless every ``module:Class.attribute`` name exists."""
    missing = []
    for name in names:
        try:
            pkgutil.resolve_name(name)
        except (ImportError, AttributeError):
            missing.append(name)
    _refuse(missing)


def require_attributes(root: object, paths: Iterable[str]) -> None:
    """Raise unless every dotted path leads somewhere from a live object."""
    missing = []
    for path in paths:
        try:
            operator.attrgetter(path)(root)
        except AttributeError:
            missing.append(f"{type(root).__name__}.{path}")
    _refuse(missing)


def _refuse(missing: list[str]) -> None:
    if missing:
        raise errors.UnsupportedNova(
            f"This nova lacks {', '.join(missing)}, which nova-pcicare relies on. "
            f"Install unmodified {SUPPORTED}, or switch the plugin off."
        )
