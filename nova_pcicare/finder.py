"""Makes ``nova.virt.pcicare`` importable without a file in nova's tree.

Nova loads ``nova.virt.<compute_driver>`` and has no entry point for drivers. A
real ``nova/virt/pcicare`` folder would shadow an editable nova. The ``.pth``
or ``.start`` file runs this in every interpreter, before eventlet patches
anything, so it imports nothing until nova asks for a driver.
"""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec


class DriverFinder:
    @staticmethod
    def find_spec(
        name: str, path: object = None, target: object = None
    ) -> "ModuleSpec | None":
        if name != "nova.virt.pcicare":
            return None
        from importlib import util
        import os

        source = os.path.join(os.path.dirname(__file__), "services", "drivers.py")
        return util.spec_from_file_location(name, source)


def install() -> None:
    if DriverFinder not in sys.meta_path:
        sys.meta_path.append(DriverFinder)
