"""A certificate as one printable HTML page, which loads nothing and runs nothing."""

from __future__ import annotations

from importlib import resources
import json
from typing import Any

import jinja2

from nova_pcicare import text
from nova_pcicare.devices.rules.events import Entry

#: What each level lets the page claim.
_HEADINGS = {
    "purge": ("Certificate of sanitization", "Purged, as NIST SP 800-88 defines it."),
    "clear": ("Certificate of sanitization", "Cleared, as NIST SP 800-88 defines it."),
    "reset": ("Record of a reset", "The device was reset. That is not an erase."),
}
_BY_COMMAND = (
    "Record of a clean",
    "The operator's own cleaner reported success. Its strength is not known.",
)


def render(certificate: Entry) -> str:
    template = resources.files(__package__).joinpath("certificate.html").read_text()
    environment = jinja2.Environment(
        autoescape=True, finalize=_printable, trim_blocks=True, lstrip_blocks=True
    )
    title, summary = _HEADINGS.get(certificate["level"], _BY_COMMAND)
    page = environment.from_string(template).render(
        c=certificate,
        title=title,
        summary=summary,
        as_json=json.dumps(certificate, indent=1),
    )
    # In ASCII, so that no terminal's or pipe's encoding can spoil it.
    return page.encode("ascii", "xmlcharrefreplace").decode() + "\n"


def _printable(value: Any) -> Any:
    """Show control characters, and those that reorder text, instead of obeying."""
    if not isinstance(value, str) or hasattr(value, "__html__"):
        return value
    return "".join(c if c == "\n" else text.one_line(c) for c in value)
