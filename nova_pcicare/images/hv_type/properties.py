"""The places where a server or an image carries a hypervisor type."""

from __future__ import annotations

from collections.abc import Callable, Mapping
import dataclasses
import json
from typing import Any

# In rising order of precedence.
IMAGE_PROPERTIES = ("hypervisor_type", "img_hv_type")
METADATA_KEYS = tuple(f"image_{name}" for name in IMAGE_PROPERTIES)
REQUEST_SPEC = "request_spec"
SPEC_FIELD = "img_hv_type"

#: Place: value. A place that carries nothing is left out.
Values = Mapping[str, str]


class Unreadable(Exception):
    pass


class StoredSpec:
    """A request spec's JSON, edited as data so that all else stays as it was."""

    def __init__(self, serialized: str) -> None:
        try:
            self._spec = json.loads(serialized)
            image = self._spec["nova_object.data"].get("image") or {}
            self._object = image.get("nova_object.data", {}).get("properties") or {}
            self.properties: dict[str, Any] = self._object.get("nova_object.data", {})
            if not isinstance(self.properties.get(SPEC_FIELD, ""), str):
                raise TypeError(f"{SPEC_FIELD} is not text")
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise Unreadable(f"its request spec cannot be parsed ({error!r})") from None

    def with_type(self, hv_type: str | None) -> str:
        if "nova_object.data" not in self._object:
            raise Unreadable("its request spec has no image properties")
        if hv_type:
            self.properties[SPEC_FIELD] = hv_type
        else:
            self.properties.pop(SPEC_FIELD, None)
            # Nova would try to read a field that is listed as changed.
            if SPEC_FIELD in self._object.get("nova_object.changes", ()):
                self._object["nova_object.changes"].remove(SPEC_FIELD)
        return json.dumps(self._spec)


@dataclasses.dataclass(frozen=True)
class Change:
    """From some values to others, in one server or image. Reversed, it is an undo."""

    kind: str
    id: str
    old: Values
    new: Values
    #: A server's cell, and its image, which tells whether it was rebuilt since.
    cell: str = ""
    image: str = ""

    def reversed(self) -> Change:
        return dataclasses.replace(self, old=self.new, new=self.old)

    def writes(self, current: Values) -> dict[str, str | None] | None:
        """What is left to write, or None if someone else has changed a value.

        A run that was cut short may have written some places and not others.
        """
        left = {}
        for place in {*self.old, *self.new}:
            if current.get(place) == self.new.get(place):
                continue
            if current.get(place) != self.old.get(place):
                return None
            left[place] = self.new.get(place)
        return left


#: Is told of changes just before they are written. A dry run has none.
Backup = Callable[[list[Change]], None]


@dataclasses.dataclass(frozen=True)
class Rule:
    """Replace one hypervisor type by another, or by nothing."""

    old: str
    new: str | None

    def apply(self, values: Values) -> dict[str, str]:
        stale = [place for place, value in values.items() if value.lower() == self.old]
        if self.new:
            return {**values, **dict.fromkeys(stale, self.new)}
        kept = {place: value for place, value in values.items() if place not in stale}
        if REQUEST_SPEC in stale:
            # The spec has one field for both names, so it follows the one that stays.
            for key in kept.keys() & METADATA_KEYS:
                kept[REQUEST_SPEC] = kept[key].lower()
        return kept
