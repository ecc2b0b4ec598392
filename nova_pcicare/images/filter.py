"""A scheduler filter for images that say qemu and mean any libvirt QEMU host."""

from collections.abc import Callable, Iterable, Iterator
import sys
import types
from typing import Any

import nova.conf
from nova.scheduler.filters import image_props_filter
from oslo_log import log as logging

from nova_pcicare import conf, errors
from nova_pcicare.boundary import contract
from nova_pcicare.conf import features

CONF = nova.conf.CONF
LOG = logging.getLogger(__name__)

_STOCK = "nova.scheduler.filters.image_props_filter:ImagePropertiesFilter"
USES = (
    "nova.objects.image_meta:ImageMetaProps.img_hv_type",
    f"{_STOCK}.filter_all(filter_obj_list, spec_obj)",
    f"{_STOCK}.host_passes(host_state, spec_obj)",
)


class _WidenedHost:
    """A host that also advertises ``wanted`` wherever it advertises ``stand_in``.

    Other requests share the real host state, so it is never changed.
    """

    __slots__ = ("_host", "hypervisor_version", "supported_instances")

    def __init__(self, host: Any, wanted: str, stand_in: str) -> None:
        self._host = host
        # Nova reads this for every host, and __getattr__ is slow.
        self.hypervisor_version = host.hypervisor_version
        # Nova asks only whether a value is in an entry, wherever it stands.
        self.supported_instances = [
            (*entry, wanted) if stand_in in entry else entry
            for entry in host.supported_instances or ()
        ]

    def __getattr__(self, name: str) -> Any:
        return getattr(self._host, name)

    def __repr__(self) -> str:
        return repr(self._host)


class CompatImagePropertiesFilter(image_props_filter.ImagePropertiesFilter):  # type: ignore[misc]
    """ImagePropertiesFilter, except that a kvm host takes a qemu image.

    A host whose QEMU has no TCG advertises only kvm (LP 1837756).
    """

    def __init__(self) -> None:
        super().__init__()
        conf.register(CONF)
        self._on = "images" in features.enabled(CONF)
        if self._on:
            try:
                contract.check(sys.modules[__name__])
            except errors.UnsupportedNova as error:
                LOG.warning("nova-pcicare: The part 'images' is off. %s", error)
                self._on = False

    # A stable update of nova may add arguments, which are passed on.

    def host_passes(
        self, host_state: Any, spec_obj: Any, *more: Any, **new: Any
    ) -> bool:
        if not self._on:
            return bool(super().host_passes(host_state, spec_obj, *more, **new))
        return self._judge(spec_obj, *more, **new)(host_state)

    def filter_all(
        self, filter_obj_list: Iterable[Any], spec_obj: Any, *more: Any, **new: Any
    ) -> Iterator[Any]:
        if more or new or not self._on:
            stock: Callable[..., Iterator[Any]] = super().filter_all
            return stock(filter_obj_list, spec_obj, *more, **new)
        # Reads the image once for the request, instead of once more for each host.
        return filter(self._judge(spec_obj), filter_obj_list)

    def _judge(self, spec: Any, *more: Any, **new: Any) -> Callable[[Any], bool]:
        stock = super().host_passes
        # Nova has already folded letter case and the older property name into this.
        wanted = spec.image.properties.get("img_hv_type") if spec.image else None
        if wanted == "qemu":
            stand_in = "kvm"
        elif wanted == "kvm" and CONF.pcicare.allow_kvm_images_on_qemu:
            stand_in = "qemu"
        else:
            return lambda host: stock(host, spec, *more, **new)
        image_only = _image_only(spec)
        return lambda host: stock(
            _WidenedHost(host, wanted, stand_in), image_only, *more, **new
        )


def _image_only(spec: Any) -> Any:
    """All that nova's filter reads of a spec, and quick enough to pay for widening."""
    properties = spec.image.properties
    plain = {
        name: properties.get(name) for name in properties.fields if name in properties
    }
    return types.SimpleNamespace(image=types.SimpleNamespace(properties=plain))
