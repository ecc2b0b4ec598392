"""The traits by which hosts and pools say what they are."""

from __future__ import annotations

from collections.abc import Iterable
import uuid

SHARING = "MISC_SHARES_VIA_AGGREGATE"
#: On a host, followed by the UUID of the pool that it has joined.
POOL = "CUSTOM_PCICARE_POOL_"
#: On a host or a pool, followed by the identity of its storage.
STORAGE = "CUSTOM_PCICARE_STORAGE_"
#: On a pooled host that has lost the pool's storage.
UNMOUNTED = "CUSTOM_PCICARE_UNMOUNTED"
#: On a pooled host whose disks are RBD images, which a resize does not copy.
RBD = "CUSTOM_PCICARE_RBD"
#: On a pool whose size the operator gave.
FIXED_SIZE = "CUSTOM_PCICARE_FIXED_SIZE"
#: On a pool, followed by the GB that the operator reserved, once hosts add to that.
RESERVED = "CUSTOM_PCICARE_RESERVED_"
#: On a pool, followed by the most GB that the operator allows one disk.
MAX_DISK = "CUSTOM_PCICARE_MAX_DISK_"
#: On a pool whose total is more than its storage, only so that its disks can move.
OVERFULL = "CUSTOM_PCICARE_OVERFULL"
#: On a pool, followed by the name of an image cache, "_" and its size in GB.
IMAGE_CACHE = "CUSTOM_PCICARE_CACHE_"

OF_A_HOST = (POOL, STORAGE, UNMOUNTED, RBD)


def for_pool(pool_uuid: str) -> str:
    return POOL + uuid.UUID(pool_uuid).hex.upper()


def for_storage(identity: str) -> str:
    return STORAGE + identity


def pool_in(traits: Iterable[str]) -> str | None:
    try:
        return str(uuid.UUID(_after(POOL, traits) or ""))
    except ValueError:
        return None


def storage_in(traits: Iterable[str]) -> str | None:
    return _after(STORAGE, traits)


def sizes_in(prefix: str, traits: Iterable[str]) -> list[int]:
    ends = [trait.rpartition("_")[2] for trait in traits if trait.startswith(prefix)]
    return [int(end) for end in ends if end.isdecimal()]


def is_measured(pool_traits: Iterable[str]) -> bool:
    traits = set(pool_traits)
    return FIXED_SIZE not in traits and storage_in(traits) is not None


def _after(prefix: str, traits: Iterable[str]) -> str | None:
    found = [trait for trait in traits if trait.startswith(prefix)]
    return min(found).removeprefix(prefix) if found else None
