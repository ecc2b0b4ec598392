"""Makes the simulator answer as a drive model does.

A profile is an entry of ``models.json``, or what ``device qualify`` prints. A
field that is null or absent keeps the simulator's default.
"""

import json
import pathlib

from testbed.simulator import simulated_nvme as nvme

MODELS = json.loads(pathlib.Path(__file__).with_name("models.json").read_text())[
    "drives"
]
SMALL = 128 << 10
_ERROR_KEYS = {
    "sanitize-crypto": ("sanitize", 4),
    "sanitize-block": ("sanitize", 2),
    "sanitize-overwrite": ("sanitize", 3),
    "format-crypto": ("format", 2),
    "format-user-data": ("format", 1),
    "write-zeroes": ("io", 0x08),
}
_SAME_NAME = ("model", "mdts", "fna", "is_ocp")
_RENAMED = {
    "firmware": "revision",
    "vid": "vendor_id",
    "cntlid": "controller_id",
    "nn": "max_namespaces",
}


def named(words):
    (profile,) = [one for one in MODELS if words in one["model"]]
    return profile


def settings(profile, full_size=False):
    """Return arguments for ``SimulatedDrive``. It is small unless ``full_size``."""
    given = {key: value for key, value in profile.items() if value is not None}
    found = {key: given[key] for key in _SAME_NAME if key in given}
    found |= {ours: given[key] for key, ours in _RENAMED.items() if key in given}
    if "ver" in given:
        found["version"] = given["ver"] or 0x10000
    if "sanicap" in given:
        found["sanicap"] = given["sanicap"] & 0b111
    elif found.get("version", nvme.V1_4) < nvme.V1_3:
        found["sanicap"] = 0
    if "oacs" in given:
        oacs = given["oacs"]
        found |= {
            "locking": 0b1 if oacs & 1 else None,
            "has_format": bool(oacs & 2),
            "firmware_slots": 3 if oacs & 4 else 0,
            "has_management": bool(oacs & 8),
            "offline_secondaries": (0x100, 0x101) if oacs & 0x80 else (),
            "has_lockdown": bool(oacs & 0x400),
        }
    if "oncs" in given:
        found |= {
            "has_write_zeroes": bool(given["oncs"] & 8),
            "saves_features": bool(given["oncs"] & 0x10),
            "has_reservations": bool(given["oncs"] & 0x20),
        }
    if "lba_formats" in given:
        found["lba_formats"] = tuple(
            (metadata, size.bit_length() - 1) for size, metadata in given["lba_formats"]
        )
    found["multi_controller"] = bool(given.get("cmic", 0) & 0b10)
    return found | _capacity(given, full_size) | _faults(given.get("quirks", {}))


def _capacity(given, full_size):
    total, free = given.get("tnvmcap", 0), given.get("unvmcap", 0)
    found = {"capacity": SMALL, "shares": (16 - (16 * free // total if total else 0),)}
    if given.get("nn") == 0:
        found["shares"] = ()
    unit = given.get("quirks", {}).get("allocation_unit")
    if full_size and total:
        found |= {"capacity": total, "unit": unit or (total >> 16) << 12}
    elif unit:
        # As at full size, under 1% of it lies beyond the last whole unit.
        found |= {"capacity": (512 + 4) << 10, "unit": 32 << 10}
    return found


def _faults(quirks):
    refusals = quirks.get("refuses", {}).items()
    return {"errors": {_ERROR_KEYS[method]: status for method, status in refusals}}


def generated(chance):
    """Return arguments for a drive that the specification allows, from a Random."""

    def maybe(probability=0.5):
        return chance.random() < probability

    version = chance.choice([0x10000, nvme.V1_2, nvme.V1_3, nvme.V1_4, nvme.V2_0])
    managed = version >= nvme.V1_2 and maybe(0.7)
    shares = chance.choice(
        [(16,), (16,), (12,), (8, 8), (4, 6, 2)] if managed else [(16,)]
    )
    optional = (0x03, 0x06, 0x0C, 0x10, 0x17)
    return {
        "model": "Generated drive",
        "version": version,
        "vendor_id": chance.choice([0x8086, 0x144D]),
        "controller_id": chance.choice([0, 1, 0x41]),
        "capacity": SMALL,
        "shares": shares,
        "max_namespaces": len(shares) + managed * chance.choice([0, 1, 5]),
        "lba_formats": chance.choice(
            [nvme.FORMATS, ((0, 9),), ((0, 12), (0, 9)), ((0, 9), (0, 0), (8, 12))]
        ),
        "mdts": chance.choice([0, 1, 5]),
        "sanicap": chance.randrange(8) if version >= nvme.V1_3 and maybe(0.7) else 0,
        "fna": chance.choice([0, 1, 2, 3, 4, 6, 7, 8, 12]),
        "has_format": maybe(0.8),
        "has_management": managed,
        "has_write_zeroes": maybe(),
        "has_reservations": version >= nvme.V1_2 and maybe(),
        "has_lockdown": version >= nvme.V2_0 and maybe(0.8),
        "has_zones": version >= nvme.V1_4 and maybe(0.3),
        "saves_features": version >= nvme.V1_2 and maybe(0.7),
        "lacks_features": tuple(feature for feature in optional if maybe(0.3)),
        "is_ocp": version >= nvme.V1_4 and maybe(),
        "firmware_slots": chance.choice([0, 1, 2, 7]),
        "boot_units": int(version >= nvme.V2_0 and maybe()),
        "multi_controller": managed and maybe(0.3),
        "offline_secondaries": (2 + 0x41, 3 + 0x41) if managed and maybe(0.3) else (),
        "locking": 0b1 if maybe() else None,
        "no_room": chance.choice([0x115, 0x10A, 0x002]),
        "driver": chance.choice(["nvme", "vfio-pci"]),
        "ocp_index": chance.choice([0, 1, 3]) if version >= nvme.V1_4 else 0,
    }
