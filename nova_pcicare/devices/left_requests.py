"""A hold or a pause that a controller leaves for a host that does not answer.

It is spelled out in traits of the compute node's own provider. That outlasts the
devices' providers, which nova deletes when an address shifts or a slot is empty.
"""

from __future__ import annotations

import base64
import collections
from collections.abc import Iterable
import contextlib
import dataclasses
import json
import re

_PREFIX = "CUSTOM_PCICARE_REQUEST_"
_PART = re.compile(rf"{_PREFIX}([0-9A-F]{{32}})_(\d{{2}})_([A-Z2-7]+)")
#: A trait's name has at most 255 characters.
_PART_LENGTH = 192


@dataclasses.dataclass(frozen=True)
class LeftRequest:
    #: 32 hex digits.
    id: str
    operator: str
    reason: str
    #: What to hold, as the operator named it. None asks for a pause.
    device: str | None = None

    def as_traits(self) -> list[str]:
        said = json.dumps([self.operator, self.reason, self.device]).encode()
        spelled = base64.b32encode(said).decode().rstrip("=")
        return [
            f"{_PREFIX}{self.id.upper()}_{number:02}_{spelled[at : at + _PART_LENGTH]}"
            for number, at in enumerate(range(0, len(spelled), _PART_LENGTH))
        ]


def among(traits: Iterable[str]) -> list[LeftRequest]:
    parts: dict[str, str] = collections.defaultdict(str)
    for found in filter(None, map(_PART.fullmatch, sorted(traits))):
        parts[found[1].lower()] += found[3]
    requests = []
    for request_id, spelled in parts.items():
        # One that someone has edited must not keep the others from being read.
        with contextlib.suppress(ValueError, TypeError):
            padded = spelled + "=" * (-len(spelled) % 8)
            operator, reason, device = json.loads(base64.b32decode(padded))
            named = None if device is None else str(device)
            requests.append(LeftRequest(request_id, str(operator), str(reason), named))
    return requests
