"""The traits by which hosts and pools say what they are."""

from collections.abc import Iterable
import uuid

SHARING = "MISC_SHARES_VIA_AGGREGATE"
#: On a host, followed by the UUID of the pool that it has joined.
POOL = "CUSTOM_PCICARE_POOL_"
#: On a host or a pool, followed by the identity of its storage.
STORAGE = "CUSTOM_PCICARE_STORAGE_"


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


def _after(prefix: str, traits: Iterable[str]) -> str | None:
    found = [trait for trait in traits if trait.startswith(prefix)]
    return min(found).removeprefix(prefix) if found else None
