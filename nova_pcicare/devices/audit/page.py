"""Certificates and packs as printable HTML pages, which load and run nothing."""

from __future__ import annotations

import functools
import json
import pathlib
from typing import Any

import jinja2
import lxml.etree
import lxml.html

from nova_pcicare import text
from nova_pcicare.devices.audit import files, pack
from nova_pcicare.devices.ledger.entries import is_erase
from nova_pcicare.devices.rules.events import Entry, Event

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
_DOUBTFUL = (
    "Record of an erase that does not count",
    "The drive's firmware had changed, and such firmware can fake an erase.",
)
_EARLIER = (
    "Record of an earlier clean",
    "It speaks only for data that was on the drive before the clean.",
)
#: What a reader takes from a page.
_SHOWN = "//h1 | //h1/following-sibling::p[1] | //tr | //li | //*[@class='finding']"


def of_certificate(proof: Entry, objection: str | None, as_of: str | None) -> str:
    """``objection`` says why it is not the drive's last word."""
    title, summary = _HEADINGS.get(proof["level"], _BY_COMMAND)
    if not is_erase({"event": Event.ERASED} | proof):
        title, summary = _DOUBTFUL
    elif objection:
        title, summary = _EARLIER
    return _render(
        "certificate.html",
        c=proof,
        title=title,
        summary=summary,
        objection=objection,
        as_of=as_of,
        as_json=json.dumps(proof, indent=1),
    )


def of_pack(evidence: pack.Pack) -> str:
    return _render(
        "pack.html",
        p=evidence,
        title="Evidence of erasure",
        finding=pack.finding(evidence),
        as_json=json.dumps(evidence, indent=0),
    )


def embedded(source: str) -> Any:
    """Return the record or the pack that a page carries."""
    found = _parsed(source).xpath("//pre[@id='record']")
    if len(found) != 1:
        raise files.BadFile(
            "The page carries no record. Give the file as 'device certificate --html' "
            "or 'audit --html' wrote it."
        )
    return files.parse(found[0].text_content(), "The record in the page")


def shows(source: str, content: Any) -> bool:
    """Does the page's text say what its JSON does? Only that JSON is signed."""
    try:
        if "pack" in content:
            pages = [of_pack(content)]
        else:
            pages = [of_certificate(content, why, None) for why in (None, "any")]
    except (KeyError, TypeError, ValueError, jinja2.UndefinedError):
        return False
    return _words(source) in map(_words, pages)


def _words(source: str) -> list[list[str]]:
    return [found.text_content().split() for found in _parsed(source).xpath(_SHOWN)]


def _parsed(source: str) -> Any:
    parser = lxml.html.HTMLParser(huge_tree=True, encoding="utf-8")
    try:
        return lxml.html.document_fromstring(source.encode(), parser)
    except lxml.etree.LxmlError:
        return lxml.html.Element("html")  # It is empty.


@functools.cache
def _templates() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.FileSystemLoader(pathlib.Path(__file__).parent),
        autoescape=True,
        finalize=_printable,
        trim_blocks=True,
        lstrip_blocks=True,
    )


def _render(template: str, as_json: str, **values: Any) -> str:
    page = _templates().get_template(template).render(as_json=_Json(as_json), **values)
    # In ASCII, so that no terminal's or pipe's encoding can spoil it.
    return page.encode("ascii", "xmlcharrefreplace").decode() + "\n"


class _Json(str):
    """It has no control characters to look for, and can be long."""


def _printable(value: Any) -> Any:
    """Show control characters, and those that reorder text, instead of obeying."""
    if type(value) is not str:
        return value
    return "".join(c if c == "\n" else text.one_line(c) for c in value)
