"""The one placement client. It caches nothing, and imports no nova."""

from __future__ import annotations

from collections.abc import Callable
import contextlib
import dataclasses
import functools
from typing import Any, TypeVar
from urllib import parse

from keystoneauth1 import exceptions as keystone_errors
import tenacity

from nova_pcicare import errors, text

#: The first in which allocation candidates show nested providers.
MICROVERSION = "1.29"
GENERATION = "resource_provider_generation"
#: One attempt on a busy pool can take placement seconds, and giving up fails a server.
CONFLICT_SECONDS = 120

_OUTAGES = (
    keystone_errors.ConnectionError,
    keystone_errors.DiscoveryFailure,
    keystone_errors.HttpServerError,
)
_Function = TypeVar("_Function", bound=Callable[..., Any])
_CREDENTIALS = "Check the credentials in [placement] or OS_*, and their admin role."


class PlacementError(errors.PciCareError):
    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        #: None if there was no answer.
        self.status = status


class Outage(PlacementError):
    """Placement cannot be reached, or fails."""


class Conflict(PlacementError):
    """Someone else changed what was being written."""


class Refused(PlacementError):
    """The write does not fit the inventory, or the inventory is in use."""


class NotFound(PlacementError):
    pass


def retrying(when: tenacity.retry_base, function: _Function) -> _Function:
    """The one rule for a lost race: try again after pauses that part the rivals.

    The limit is one of time, so one retry inside another adds no attempts.
    """

    # The tenacity of nova 27 tells a callback's signature by the name retry_state.
    def is_late(retry_state: Any) -> bool:
        return bool(retry_state.seconds_since_start >= CONFLICT_SECONDS)

    def last_outcome(retry_state: Any) -> Any:
        return retry_state.outcome.result()

    return tenacity.retry(
        retry=when,
        wait=tenacity.wait_random_exponential(0.1, max=2),
        stop=is_late,
        retry_error_callback=last_outcome,
    )(function)


def retry_conflicts(function: _Function) -> _Function:
    return retrying(tenacity.retry_if_exception_type(Conflict), function)


@dataclasses.dataclass(frozen=True)
class Provider:
    uuid: str
    name: str
    generation: int = dataclasses.field(default=0, compare=False)

    def __str__(self) -> str:
        return text.one_line(self.name)


class Placement:
    def __init__(self, client: Any) -> None:
        """``client`` is nova's report client, or an ``AdapterClient``."""
        self._client = client

    def providers(self, **query: str) -> list[Provider]:
        found = None
        with contextlib.suppress(NotFound):
            found = self.send("get", f"/resource_providers?{parse.urlencode(query)}")
        if not found or "resource_providers" not in found:
            raise PlacementError(
                "Placement's answer holds no providers. Check [placement] "
                "endpoint_override, or the service catalog."
            )
        return [
            Provider(each["uuid"], each["name"], each["generation"])
            for each in found["resource_providers"]
        ]

    def read(self, provider: str, part: str) -> Any:
        """Return a provider's traits, inventories or the like, with its generation."""
        return self.send("get", f"/resource_providers/{provider}/{part}")

    def part(self, provider: str, part: str) -> Any:
        return self.read(provider, part)[part]

    def replace(self, provider: str, part: str, value: Any, generation: int) -> Any:
        body = {GENERATION: generation, part: value}
        return self.send("put", f"/resource_providers/{provider}/{part}", body)

    @retry_conflicts
    def change(self, provider: str, part: str, change: Callable[[Any], Any]) -> bool:
        """Read, change and write. Return whether there was anything to write."""
        found = self.read(provider, part)
        wanted = change(found[part])
        if wanted != found[part]:
            self.replace(provider, part, wanted, found[GENERATION])
        return bool(wanted != found[part])

    def send(self, verb: str, path: str, *body: Any) -> Any:
        try:
            response = getattr(self._client, verb)(path, *body, version=MICROVERSION)
        except _OUTAGES as error:
            raise Outage(
                f"Placement cannot be reached: {text.one_line(error)}. Check that it "
                "is running, and the [placement] options."
            ) from error
        except keystone_errors.ClientException as error:
            message = f"Placement cannot be used: {text.one_line(error)}."
            raise PlacementError(f"{message} {_CREDENTIALS}") from error
        if response.status_code >= 300:
            raise _error(response, f"{verb.upper()} {path}")
        return response.json() if response.content else None


class AdapterClient:
    """Gives a keystoneauth adapter the four verbs of nova's report client."""

    def __init__(self, adapter: Any) -> None:
        self._adapter = adapter
        self.get, self.put, self.post, self.delete = (
            functools.partial(self._send, verb)
            for verb in ("GET", "PUT", "POST", "DELETE")
        )

    def _send(self, verb: str, path: str, body: Any = None, *, version: str) -> Any:
        headers = {
            "Accept": "application/json",
            "OpenStack-API-Version": f"placement {version}",
        }
        return self._adapter.request(
            path, verb, json=body, headers=headers, raise_exc=False
        )


def reserving(inventories: dict[str, Any], reserved: bool) -> dict[str, Any]:
    return {
        resource_class: fields | {"reserved": fields["total"] if reserved else 0}
        for resource_class, fields in inventories.items()
    }


def lost_a_race(response: Any) -> bool:
    """Say if a write was rolled back only because another overlapped it."""
    if response.status_code == 500:
        return "deadlock" in response.text.lower()
    # A generation that was out of date from the start has the same error code.
    return bool(response.status_code == 409 and "concurrently updated" in response.text)


def _error(response: Any, request: str) -> PlacementError:
    status = response.status_code
    try:
        body = response.json()["errors"][0]
    except (ValueError, LookupError, TypeError):
        body = {}
    detail = text.one_line(" ".join(body.get("detail", "no reason given").split()))
    message = f"Placement answered {status} to {request}: {detail.rstrip('.')}."
    if lost_a_race(response) or (
        status == 409 and body.get("code") == "placement.concurrent_update"
    ):
        return Conflict(message, status)
    if status in (401, 403):
        return PlacementError(f"{message} {_CREDENTIALS}", status)
    if status >= 500:
        return Outage(f"{message} Check that it is running.", status)
    return {404: NotFound, 409: Refused}.get(status, PlacementError)(message, status)
