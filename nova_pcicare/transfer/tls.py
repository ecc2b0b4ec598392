"""TLS 1.3 between two processes, each of which trusts only the other's one-time key."""

from __future__ import annotations

import contextlib
import datetime
import errno
import os
import socket
import ssl
import uuid

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

_PATIENCE_SECONDS = 15
# The key ends with its process, so the hosts' clocks need not agree.
_VALID = datetime.datetime(2000, 1, 1), datetime.datetime(9999, 1, 1)


def listen(host: str, first: int, last: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    # From the top, since libvirt takes the same range from the bottom.
    for port in range(last, first - 1, -1):
        try:
            return socket.create_server((host, port), family=family)
        except OSError as error:
            if error.errno != errno.EADDRINUSE:
                raise OSError(
                    f"cannot listen on {host}: {os.strerror(error.errno or 0)}. Make "
                    "nova's migration address one of this host's"
                ) from error
    raise OSError(
        f"every port from {first} to {last} is in use on {host}. Wait for other "
        "migrations, or widen [pcicare] copy_ports"
    )


def connect(host: str, port: int) -> socket.socket:
    try:
        return socket.create_connection((host, port), _PATIENCE_SECONDS)
    except OSError as error:
        raise OSError(
            f"cannot reach port {port} of {host}: {error}. Open [pcicare] copy_ports "
            "in the source's firewall"
        ) from error


class Identity:
    def __init__(self, is_server: bool) -> None:
        key = ec.generate_private_key(ec.SECP256R1())
        name = x509.Name([x509.NameAttribute(x509.OID_COMMON_NAME, uuid.uuid4().hex)])
        unsigned = x509.CertificateBuilder(name, name, key.public_key(), 1, *_VALID)
        pem = serialization.Encoding.PEM
        public = unsigned.sign(key, hashes.SHA256()).public_bytes(pem)
        private = key.private_bytes(
            pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
        self.certificate = public.decode()
        side = ssl.PROTOCOL_TLS_SERVER if is_server else ssl.PROTOCOL_TLS_CLIENT
        self._context = ssl.SSLContext(side)
        self._context.minimum_version = ssl.TLSVersion.TLSv1_3
        self._context.check_hostname = False
        self._context.verify_mode = ssl.CERT_REQUIRED
        self._context.load_cert_chain(_readable(public), _readable(private))

    def accept(self, listener: socket.socket, peer: str) -> ssl.SSLSocket:
        """Turn away everyone else, and stop listening once the peer is there."""
        self._context.load_verify_locations(cadata=peer)
        with listener:
            while True:
                with contextlib.suppress(ssl.SSLError, ConnectionError, socket.timeout):
                    caller, _ = listener.accept()
                    caller.settimeout(_PATIENCE_SECONDS)
                    secure = self._context.wrap_socket(caller, server_side=True)
                    secure.settimeout(None)
                    return secure

    def greet(self, connection: socket.socket, peer: str) -> ssl.SSLSocket:
        self._context.load_verify_locations(cadata=peer)
        connection.settimeout(None)
        return self._context.wrap_socket(connection)


def _readable(content: bytes) -> str:
    """The ssl module takes only paths, and a pipe keeps the key off every disk."""
    reading, writing = os.pipe()
    os.write(writing, content)
    os.close(writing)
    return f"/proc/self/fd/{reading}"
