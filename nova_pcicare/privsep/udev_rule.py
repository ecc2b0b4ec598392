"""The udev rule that keeps the host from reading what tenants wrote.

It names slots, so that it also covers a drive that is plugged in. Addresses can
shift between boots, so it knows tenants' drives by serial number too, and it exempts
the host's own disks wherever they turn up.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
import contextlib
import dataclasses
import json
import re
import threading
import time

from oslo_config import cfg

from nova_pcicare.hardware import disk_users, durable, host_udev
from nova_pcicare.privsep import block_stack, device_spec, pci

# Udevd looks for changed rules at an event, but at most this often.
RELOAD_SECONDS = 3.1
_STATE = "# state: "
_SERIAL = "serial"

_TEMPLATE = """\
# Written by nova-pcicare, which replaces any change. See "Tenants' data and the
# host" in its manual.
{state}
SUBSYSTEM!="block", GOTO="pcicare_end"
ACTION=="remove", GOTO="pcicare_end"
{hosts}
{slots}
KERNEL!="nvme*", GOTO="pcicare_end"
{serials}
# Under native multipath, a disk's parent is its subsystem and not its slot.
PROGRAM=="/bin/sh -c 'echo : $$(cat /sys%p/device/nvme*/address \
/sys%p/../device/nvme*/address 2>/dev/null) :'", ENV{{.PCICARE_SLOTS}}="%c"
{paths}
GOTO="pcicare_end"

LABEL="pcicare_tenants"
ENV{{UDEV_DISABLE_PERSISTENT_STORAGE_RULES_FLAG}}="1"
ENV{{DM_UDEV_DISABLE_OTHER_RULES_FLAG}}="1"
ENV{{nompath}}="1"
OPTIONS:="nowatch"
RUN{{builtin}}+="kmod load vfio-pci"
# The links that name the hardware stay, since cleaners may look for them.
ENV{{DEVTYPE}}!="disk", GOTO="pcicare_end"
IMPORT{{builtin}}="path_id", SYMLINK+="disk/by-path/$env{{ID_PATH}}"
KERNEL!="nvme*", GOTO="pcicare_end"
SYMLINK+="disk/by-id/nvme-$attr{{wwid}}"
ATTRS{{model}}=="?*", SYMLINK+="disk/by-id/nvme-$attr{{model}}_$attr{{serial}}"
ATTRS{{model}}=="?*", \
SYMLINK+="disk/by-id/nvme-$attr{{model}}_$attr{{serial}}_$attr{{nsid}}"
LABEL="pcicare_end"
"""

#: An attribute in sysfs that tells a disk from others, and a pattern for its value.
Name = tuple[str, str]

_turn = threading.Lock()


@dataclasses.dataclass(frozen=True)
class Rule:
    #: Each covered slot, with the serial number last seen in it, or "".
    slots: Mapping[str, str] = dataclasses.field(default_factory=dict)
    hosts: frozenset[Name] = frozenset()

    @classmethod
    def read(cls) -> Rule:
        with contextlib.suppress(OSError, ValueError, TypeError):
            for line in host_udev.RULE.read_text().splitlines():
                if line.startswith(_STATE):
                    slots, hosts = json.loads(line.removeprefix(_STATE))
                    return cls(dict(slots), frozenset(map(tuple, hosts)))
        return cls()

    def covers(self, address: str, names: Collection[Name]) -> bool:
        known = any((_SERIAL, serial) in names for serial in self.slots.values())
        return self.hosts.isdisjoint(names) and (known or address in self.slots)

    def text(self) -> str:
        def jumps(label: str, matches: Iterator[str]) -> str:
            return "\n".join(f'{one}, GOTO="pcicare_{label}"' for one in matches)

        slots, hosts = sorted(self.slots), sorted(self.hosts)
        serials = sorted(filter(None, self.slots.values()))
        return _TEMPLATE.format(
            state=_STATE + json.dumps([self.slots, hosts], sort_keys=True),
            hosts=jumps("end", (f'ATTRS{{{key}}}=="{one}"' for key, one in hosts)),
            slots=jumps("tenants", (f'KERNELS=="{one}"' for one in slots)),
            serials=jumps("tenants", (f'ATTRS{{serial}}=="{one}"' for one in serials)),
            paths=jumps(
                "tenants", (f'ENV{{.PCICARE_SLOTS}}=="* {one} *"' for one in slots)
            ),
        )


def refresh(conf: cfg.ConfigOpts, taken: Collection[str] = ()) -> Rule:
    """Bring the rule up to date, and return once udev would apply it.

    A drive that the host can already see may be its own, so it is covered only from
    the time that it is ``taken``. This raises ``OSError`` if it cannot write.
    """
    with _turn:
        before = Rule.read()
        rule = _for_this_host(conf, before, taken)
        _store(rule)
    with contextlib.suppress(FileNotFoundError):
        age = time.time() - host_udev.RULE.stat().st_mtime
        time.sleep(RELOAD_SECONDS - age if 0 <= age < RELOAD_SECONDS else 0)
    for address in rule.slots.keys() - before.slots.keys():
        # Udev then drops the links that it has made.
        for name in block_stack.of_slot(address):
            with contextlib.suppress(OSError):
                (block_stack.BLOCKS / name / "uevent").write_text("change")
    return rule


def remove() -> None:
    with _turn:
        host_udev.RULE.unlink(missing_ok=True)


def _for_this_host(conf: cfg.ConfigOpts, before: Rule, taken: Collection[str]) -> Rule:
    slots = {
        address: before.slots.get(address, "")
        for address in device_spec.empty_slots(conf, before.slots)
    }
    tenants: set[Name] = set()
    hosts: set[Name] = set()
    for function in pci.functions():
        address = function.address
        if not function.pci_class.startswith(pci.STORAGE_CLASS):
            continue
        disks = disk_users.disks(address)
        names = set(filter(None, map(_name_of, disks)))
        if device_spec.is_one_time_use(conf, function) and (
            address in taken
            or not disks
            or (before.covers(address, names) and not block_stack.is_mounted(address))
        ):
            serial = dict(names).get(_SERIAL)
            slots[address] = serial or before.slots.get(address, "")
            tenants |= names
        else:
            hosts |= names
    # A disk of the host's that is out of its bay is still the host's.
    return Rule(slots, (before.hosts - tenants) | hosts)


def _name_of(disk: str) -> Name | None:
    for attribute in (_SERIAL, "wwid"):
        with contextlib.suppress(OSError):
            value = (block_stack.BLOCKS / disk / "device" / attribute).read_bytes()
            # A drive chooses these bytes, so all but the plainest become wildcards.
            if pattern := re.sub(rb"[^\w.:-]", b"?", value.rstrip()):
                return attribute, pattern.decode()
    return None


def _store(rule: Rule) -> None:
    path = host_udev.RULE
    if not rule.slots:
        path.unlink(missing_ok=True)
        return
    text = rule.text().encode()
    if path.exists() and path.read_bytes() == text:
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    durable.replace(path, text)
