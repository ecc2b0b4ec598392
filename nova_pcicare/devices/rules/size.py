"""Whether a drive has the size that tenants of its slot and class are promised."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

_Certificates = Iterable[Mapping[str, Any]]
_TOLERANCE = 0.01


def unexpected(size: int, expected_gb: float) -> str | None:
    if _alike(size, expected_gb * 1e9):
        return None
    return (
        f"The drive has {_gb(size)}, and expected_capacity_gb for its kind of device "
        f"is {expected_gb:g}. Replace it, or change that option."
    )


def unlike_others(
    size: int, resource_class: str, in_slot: _Certificates, on_host: _Certificates
) -> str | None:
    """Judge a drive that is new to this host by other drives' certificates."""
    predecessor = next(_sizes(in_slot), None)
    # Only those that tenants have had: at a first start, no size is the wrong one.
    classmates = set(
        _sizes(
            proof
            for proof in on_host
            if proof["server_uuid"] and proof.get("resource_class") == resource_class
        )
    )
    if predecessor and not _alike(size, predecessor):
        others = f"the last drive in its slot had {_gb(predecessor)}"
    elif classmates and not any(_alike(size, other) for other in classmates):
        sizes = " or ".join(dict.fromkeys(map(_gb, sorted(classmates))))
        others = f"the others of its resource class have {sizes}"
    else:
        return None
    return f"The drive has {_gb(size)}, and {others}."


def _sizes(proofs: _Certificates) -> Iterator[int]:
    for proof in proofs:
        if proof["capacity_bytes"] and not proof["unfit_reason"]:
            yield proof["capacity_bytes"]


def _alike(size: int, other: float) -> bool:
    return abs(size - other) <= other * _TOLERANCE


def _gb(size: int) -> str:
    return f"{size / 1e9:.5g} GB"
