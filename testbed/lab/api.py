"""The lab's REST APIs, as its administrator."""

import functools
import json
from typing import Any
import urllib.error
import urllib.request

from testbed.lab import layout
from testbed.lab.processes import LabError

_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
MICROVERSIONS = {"compute": "2.96", "placement": "1.39"}


def answers(service: str) -> bool:
    try:
        _direct.open(layout.URLS[service], timeout=5).close()
    except urllib.error.HTTPError as error:
        return error.code < 500
    except OSError:
        return False
    return True


@functools.cache
def _token() -> str:
    admin = {"name": "admin", "domain": {"id": "default"}}
    password = {"user": {**admin, "password": layout.PASSWORD}}
    identity = {"methods": ["password"], "password": password}
    request = urllib.request.Request(
        f"{layout.URLS['identity']}/auth/tokens",
        json.dumps(
            {"auth": {"identity": identity, "scope": {"project": admin}}}
        ).encode(),
        {"Content-Type": "application/json"},
    )
    with _direct.open(request, timeout=120) as response:
        return str(response.headers["X-Subject-Token"])


def call(service: str, method: str, path: str, body: object = None) -> Any:
    raw = isinstance(body, bytes)
    headers = {
        "X-Auth-Token": _token(),
        "Accept": "application/json",
        "Content-Type": "application/octet-stream" if raw else "application/json",
    }
    if service in MICROVERSIONS:
        headers["OpenStack-API-Version"] = f"{service} {MICROVERSIONS[service]}"
    data = body if raw or body is None else json.dumps(body).encode()
    request = urllib.request.Request(
        layout.URLS[service] + path, data, headers, method=method
    )
    try:
        with _direct.open(request, timeout=240) as response:
            return json.loads(response.read() or "null")
    except urllib.error.HTTPError as error:
        raise LabError(f"{method} {path}: {error.code} {error.read()!r}") from None


identity = functools.partial(call, "identity")
image = functools.partial(call, "image")
compute = functools.partial(call, "compute")
placement = functools.partial(call, "placement")
