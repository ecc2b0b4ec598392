"""A journal entry's ID and signature, as docs/reference/records.md specifies them."""

from __future__ import annotations

import base64
import functools
import hashlib
import json
from typing import Any

from cryptography import exceptions
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ed25519

from nova_pcicare.devices.rules.events import Entry

Key = ed25519.Ed25519PrivateKey
#: Every Ed25519 public key in DER begins alike, so one is found in any text.
PUBLIC_KEY_PATTERN = "MCowBQYDK2VwAyEA[A-Za-z0-9+/]{43}="
#: What each entry has, so that it can be put in order and looked up.
_REQUIRED = {"sequence": int} | dict.fromkeys(
    ("id", "chain", "event", "time", "host", "drive_id", "address"), str
)
_TEXT_OR_NULL = ("previous", "public_key", "serial", "server_uuid", "project_id")
#: How a whole number ends, or goes on, if it is written as a float.
_WHOLE_FLOAT = (".0,", ".0}", ".0]", "e+")
_encode = json.JSONEncoder(sort_keys=True, separators=(",", ":")).encode


@functools.lru_cache(maxsize=16)
def public_key(key: Key) -> str:
    """Return the one line between the markers of its PEM form."""
    der = key.public_key().public_bytes(
        serialization.Encoding.DER, serialization.PublicFormat.SubjectPublicKeyInfo
    )
    return base64.b64encode(der).decode()


def sign(entry: Entry, key: Key | None) -> Entry:
    """Add the ID, and a signature if there is a key."""
    # As a reader will see it: a cleaner may have given tuples, or numbers as keys.
    entry = json.loads(json.dumps(entry))
    entry["public_key"] = public_key(key) if key else None
    content = _content(entry)
    signature = base64.b64encode(key.sign(content)).decode() if key else None
    return {"id": hashlib.sha256(content).hexdigest(), **entry, "signature": signature}


def flaw(entry: Any, vouched_for: bool = False) -> str | None:
    """Say why this is not an entry as it was written. Any key will do here.

    One whose ID is ``vouched_for``, as by a later signature, need only match that.
    """
    if not (
        isinstance(entry, dict)
        and all(type(entry.get(name)) is kind for name, kind in _REQUIRED.items())
        and all(type(entry.get(name, 0)) in (str, type(None)) for name in _TEXT_OR_NULL)
        and 0 < entry["sequence"] < 2**63
    ):
        return "it lacks fields that every record has"
    content = _content(entry)
    if hashlib.sha256(content).hexdigest() != entry["id"]:
        return "it was altered: its content does not match its ID"
    if vouched_for or (entry["public_key"] is None and entry.get("signature") is None):
        return None
    try:
        signature = base64.b64decode(entry["signature"], validate=True)
        _load(entry["public_key"]).verify(signature, content)
    except (
        exceptions.InvalidSignature,
        exceptions.UnsupportedAlgorithm,
        KeyError,
        TypeError,
        ValueError,
    ):
        return "it was altered: its signature does not match its content"
    return None


@functools.lru_cache(maxsize=1024)
def _load(text: str) -> ed25519.Ed25519PublicKey:
    key = serialization.load_der_public_key(base64.b64decode(text, validate=True))
    if not isinstance(key, ed25519.Ed25519PublicKey):
        raise ValueError("not an Ed25519 key")
    return key


def _content(entry: Entry) -> bytes:
    signed = entry.copy()
    signed.pop("id", None)
    signed.pop("signature", None)
    text = _encode(signed)
    # Few have a whole number that is a float, and looking through them is slow.
    if any(sign in text for sign in _WHOLE_FLOAT):
        text = _encode(_whole(signed))
    return text.encode()


def _whole(value: Any) -> Any:
    """Write 2.0 as 2, as jq and JavaScript would on the way to an auditor."""
    if isinstance(value, dict):
        return {key: _whole(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_whole(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value
