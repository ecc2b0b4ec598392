"""Names a PCI vendor, from the list that lspci uses if the host has it."""

from __future__ import annotations

import contextlib
import functools

LISTS = ("/usr/share/hwdata/pci.ids", "/usr/share/misc/pci.ids")


@functools.cache
def name(vendor_id: str) -> str | None:
    if not vendor_id:
        return None
    start = f"{vendor_id.lower()}  "
    for path in LISTS:
        with contextlib.suppress(OSError), open(path, "rb") as lines:
            for line in lines:
                if line.startswith(start.encode()):
                    return line[len(start) :].decode(errors="replace").strip()
    return f"PCI vendor {vendor_id}"
