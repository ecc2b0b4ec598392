"""The IP address on which this host serves drives in a cold migration."""

import ipaddress
import socket

import nova.conf

CONF = nova.conf.CONF


def find() -> str:
    """Raise ``OSError`` if its name cannot be resolved."""
    # Nova 29 added the option.
    typed = getattr(CONF.libvirt, "migration_inbound_addr", CONF.my_ip)
    name = typed.replace("%s", socket.getfqdn()) if "%s" in typed else typed
    found = str(socket.getaddrinfo(name, None)[0][4][0])
    # Debian gives a host's own name a loopback address, which no other host can reach.
    return str(CONF.my_ip) if ipaddress.ip_address(found).is_loopback else found
