"""The key with which a host signs its journal. Without it, entries go unsigned."""

from __future__ import annotations

import contextlib
import functools
import os
import pathlib
import tempfile

from cryptography import exceptions
from cryptography.hazmat.primitives import serialization
from oslo_log import log as logging

from nova_pcicare.devices.ledger import signing

LOG = logging.getLogger(__name__)

_LARGEST = 4096


class HostKey:
    def __init__(self, path: pathlib.Path) -> None:
        self.path = path
        #: Only the service does: it could not read a key that root had made.
        self.may_create = False
        #: Why the last ``load`` found no key.
        self.trouble: str | None = None

    def load(self) -> signing.Key | None:
        """Read the file each time, so that a new key needs no restart."""
        key, trouble = None, None
        try:
            if self.may_create and not os.path.lexists(self.path):
                with contextlib.suppress(FileExistsError):  # By another thread.
                    self._create()
            with self.path.open("rb") as file:
                key = _parse(file.read(_LARGEST))
        except OSError as error:
            trouble = f"The signing key {self.path} cannot be used: {error.strerror}."
        except (ValueError, TypeError, exceptions.UnsupportedAlgorithm):
            trouble = f"{self.path} is not an unencrypted Ed25519 private key in PEM."
        if trouble and trouble != self.trouble:
            LOG.warning(
                "%s Records go unsigned until nova's user can read it. If it is "
                "removed, nova-compute makes a new one.",
                trouble,
            )
        self.trouble = trouble
        return key

    def _create(self) -> None:
        pem = signing.Key.generate().private_bytes(
            serialization.Encoding.PEM,
            serialization.PrivateFormat.PKCS8,
            serialization.NoEncryption(),
        )
        # It appears whole, and for its owner's eyes only.
        with tempfile.NamedTemporaryFile(dir=self.path.parent, buffering=0) as draft:
            draft.write(pem)
            os.fsync(draft.fileno())
            os.link(draft.name, self.path)
        LOG.info("Created the signing key %s.", self.path)


@functools.lru_cache(maxsize=16)
def _parse(pem: bytes) -> signing.Key:
    key = serialization.load_pem_private_key(pem, password=None)
    if not isinstance(key, signing.Key):
        raise ValueError("another kind of key")
    return key
